"""The tables of a store, and the version of their format. docs/store.md describes them."""

import sqlalchemy as sql

FORMAT = 2
POSITION_BITS = 40

TABLES = sql.MetaData()
VERSION = sql.Table("foretune_format", TABLES, sql.Column("version", sql.Integer, nullable=False))
STUDIES = sql.Table(
    "foretune_studies",
    TABLES,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("name", sql.Text, nullable=False, unique=True),
)
JOURNAL = sql.Table(
    "foretune_journal",
    TABLES,
    # The study's id in the upper bits and the row's position in the lower: in SQLite the table is then its
    # own index, and an append writes one page.
    sql.Column(
        "key", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    sql.Column("checksum", sql.BigInteger, nullable=False),
    sql.Column("events", sql.Text, nullable=False),
)
