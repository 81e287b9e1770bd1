"""A CSV log gains a column when a row has a new name."""

from contextlib import closing

from attnrl.storage.csv_log import CsvLog

COLUMNS = "env_steps", "score"


def append_rows(path, rows, env_steps=0, row_count=None):
    """Open the log as a run at `env_steps` does, append `rows`, and return the file's lines."""
    with closing(CsvLog(path, COLUMNS, env_steps, row_count)) as log:
        for row in rows:
            log.append_row(row)
    lines = path.read_text().splitlines()
    assert log.row_count == len(lines) - 1
    return lines


def test_a_new_column_is_empty_in_the_rows_without_it(tmp_path):
    rows = [{"env_steps": 1, "score": 0.5}, {"env_steps": 2, "coins": 3, "score": 1}, {"env_steps": 3, "score": 2}]
    assert append_rows(tmp_path / "log.csv", rows) == ["env_steps,score,coins", "1,0.5,", "2,1,3", "3,2,"]


def test_a_resumed_log_keeps_its_columns_and_gains_another(tmp_path):
    path = tmp_path / "log.csv"
    append_rows(path, [{"env_steps": 1, "score": 5}, {"env_steps": 2, "coins": 3}, {"env_steps": 3, "score": 9}])
    lines = append_rows(path, [{"env_steps": 3, "coins": 4}, {"env_steps": 4, "keys": 1}], env_steps=2, row_count=2)
    assert lines == ["env_steps,score,coins,keys", "1,5,,", "2,,3,", "3,,4,", "4,,,1"]
    assert append_rows(path, [], env_steps=4, row_count=4) == lines
