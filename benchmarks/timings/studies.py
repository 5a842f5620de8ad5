"""Cases for `Study`: running trials, recording them, and reading the results."""

from functools import partial

import foretune as ft
from benchmarks.search.tuners import peer_study, suggest
from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case, fresh

SPACE = inputs.branching_space()


def _ours(**options) -> ft.Study:
    return ft.Study(SPACE, sampler="random", seed=0, **options)


def _rustuna(journal: str | None = None):
    import rustuna

    storage = journal and rustuna.storages.JournalFileStorage(journal)
    return peer_study("rustuna random", None, storage=storage)


def _objective(trial) -> float:
    return inputs.loss_of(suggest(trial, SPACE))


def _importance(ours: ft.Study, theirs) -> Row:
    from optuna.importance import get_param_importances

    return Row("`Study.importance`", ours.importance, "Optuna", partial(get_param_importances, theirs))


@case(500, "trials", small=20)
def in_memory(trials):
    def ask_and_tell(look):
        study = _ours()
        for _ in range(trials):
            run = study.ask()
            study.tell(run, inputs.black_box(run))
            look(study)

    def theirs(look):
        study = _rustuna()
        for _ in range(trials):
            trial = study.ask()
            study.tell(trial.number, _objective(trial))
            look(study)

    def execute():
        study = _ours()
        for _ in range(trials // 3):
            study.execute(inputs.black_box, study.ask())
            study.interrupt(study.ask())
        study.execute_all(inputs.black_box, (study.ask() for _ in range(trials // 3)))

    def record():
        study = _ours()
        for config in configs:
            study.add(config, 1.0)
            study.enqueue(config)

    def their_record():
        study = peer_study("optuna random", 0)
        for trial, config in zip(ended, configs, strict=True):
            study.add_trial(trial)
            study.enqueue_trial(config)

    yield Row(
        "`Study.optimize` in memory",
        lambda: _ours().optimize(inputs.black_box, trials),
        "Rustuna",
        lambda: _rustuna().optimize(_objective, n_trials=trials),
    )
    yield Row(
        "`Study.ask`, `Study.tell`, with `Study.best` after each",
        partial(ask_and_tell, lambda study: study.best),
        "Rustuna, with no look at the best",
        partial(theirs, lambda _: None),
    )
    yield Row("The same, with `Study.trials` after each", partial(ask_and_tell, lambda study: study.trials))
    yield Row("`Study.execute`, `Study.execute_all`, `Study.interrupt`", execute)
    configs = inputs.configs(SPACE, trials)
    ended = inputs.optuna_copy(SPACE, inputs.ended_trials(SPACE, trials)).trials
    yield Row("`Study.add` and `Study.enqueue` for each", record, "Optuna", their_record)


@case(50, "trials", small=5)
def stored(trials):
    def in_workers():
        study = _ours(store=fresh("runs.db"))
        with study.keeping_workers():
            study.optimize(inputs.black_box, trials // 2, workers=ft.Processes(2))
            study.optimize(inputs.black_box, trials, workers=ft.Processes(2))

    def rerun():
        study.rerun(inputs.black_box, top=5, seeds=trials // 5)
        study.resume(*range(trials))
        study.optimize(inputs.black_box, trials)

    yield Row(
        "`Study` with a store",
        lambda: _ours(store=fresh("runs.db")).optimize(inputs.black_box, trials).close(),
        "Rustuna's journal",
        lambda: _rustuna(fresh("journal.log")).optimize(_objective, n_trials=trials),
    )
    yield Row("The same in two `Processes`, under `Study.keeping_workers`", in_workers)
    study = _ours(store="runs.db").optimize(inputs.black_box, trials)
    yield Row("`Study.rerun` and `Study.resume`, that many each", rerun, once=True)


@case(500, "trials of 25 points", small=20)
def results(trials):
    def summary():
        study.annotate(note="x")
        return study.best, study.used, study.metadata, study.folder, study.schedule_of(0)

    ended = inputs.ended_trials(SPACE, trials)
    theirs = inputs.optuna_copy(SPACE, ended)
    study = inputs.stored_study(0)
    yield Row("`Study.add_all` to a store", lambda: study.add_all(ended), once=True)
    yield Row("Open it, and `Study.close`", lambda: ft.Study(store="runs.db").close())
    yield Row(
        "`Study.used`, `Study.annotate`, `Study.metadata`, `Study.folder`, `Study.schedule_of`",
        summary,
    )
    yield Row("`Study.front` of three objectives", lambda: study.front)
    yield Row("`Study.to_frame`", study.to_frame, "Optuna", theirs.trials_dataframe)
    yield Row("The same with `curves=True`", partial(study.to_frame, curves=True))
    yield Row("`Study.plot`, saved as PNG", lambda: study.plot().savefig("study.png"))
    yield Row("`Study.report`", partial(study.report, "report.html"))
    yield _importance(study, theirs)


@case(20, "parameters, 300 trials", small=4)
def many_parameters(parameters):
    study = inputs.stored_study(300, parameters)
    theirs = inputs.optuna_copy(study.space, study.trials)
    yield _importance(study, theirs)
