"""`read_table`: the one place where a user's table is read. pandas is imported only then."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, Union

from numpy.typing import ArrayLike

from tfrl.core.errors import missing_extra
from tfrl.core.storage.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

    from tfrl.data.tables.table import Table

#: The path of a CSV or Parquet file, a data frame, or a dict of columns.
TableLike: TypeAlias = Union[PathLike, "pd.DataFrame", Mapping[str, ArrayLike]]


def read_table(table: TableLike, names: Sequence[str]) -> "Table":
    """The columns `names` of a table, in its own order of rows. Case and surrounding spaces do not count in a name."""
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"A column is named by text, not by {name!r}.")
    try:
        from tfrl.data.tables import sources
    except ModuleNotFoundError as error:
        raise missing_extra("Reading a table", "tables") from error

    distinct = list(dict.fromkeys(names))
    if isinstance(table, str | os.PathLike):
        return sources.from_file(table, distinct)
    return sources.from_columns(table, distinct)
