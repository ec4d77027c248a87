"""Users' tables: CSV and Parquet files, data frames and dicts of columns. `reading.read_table` is the way in."""
