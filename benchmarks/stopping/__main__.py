"""How often each stopper ends the run that would have won, and what it saves.

python -m benchmarks.stopping --data FOLDER
"""

from benchmarks import harness
from benchmarks.stopping.replay import COLUMNS, one_study, summary, tables_of

OTHERS = ("median", "asha", "hyperband", "screen")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument(
        "--data", required=True, help="the folder that holds taskset/, deepobs/ and algoperf/"
    )
    parser.add_argument("--development", action="store_true", help="the tables on which `Cautious` was tuned")
    parser.add_argument(
        "--studies", type=int, default=120, help="for each collection; a third for other stoppers"
    )
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    held_out = not options.development
    names = list(tables_of(options.data, held_out))

    def measure(stopper: str, studies: int) -> dict[str, list]:
        cases = [(options.data, held_out, name, stopper, seed) for name in names for seed in range(studies)]
        results = harness.run_cached(one_study, cases, harness.WORK / "stopping.jsonl", options.jobs)
        groups = {name: [result for case, result in results.items() if case[2] == name] for name in names}
        return groups | {"All": list(results.values())}

    cautious = measure("cautious", options.studies)
    text = harness.table(
        ["Curves", *COLUMNS], [[name, *summary(results)] for name, results in cautious.items()]
    )
    if held_out:
        rows = [
            [f"`{name}`", *summary(measure(name, options.studies // 3)["All"])]
            for name in ("cautious", *OTHERS)
        ]
        text += "\n\n" + harness.table(["Stopper", *COLUMNS], rows)
    harness.write_section("stopping-held-out" if held_out else "stopping-development", text)


if __name__ == "__main__":
    main()
