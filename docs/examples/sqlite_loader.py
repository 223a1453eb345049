"""A complete library of your own. Try: suite check --libraries docs/examples/sqlite_loader.py:SqliteLoader"""

import sqlite3
from contextlib import closing

from torch.utils.data import DataLoader

import suite


class SqliteLoader(suite.Loader):
    knobs = [suite.Knob("prefetch", (2, 4)), suite.Knob("page_kb", (64, 4), layout=True)]

    def write(self, records, folder):
        with closing(sqlite3.connect(folder / "data.db")) as database, database:
            database.execute(f"PRAGMA page_size = {self.settings['page_kb'] * 1024}")
            database.execute("CREATE TABLE samples (id INTEGER PRIMARY KEY, data BLOB, target INTEGER)")
            database.executemany("INSERT INTO samples VALUES (?, ?, ?)", records)

    def read(self, feed):
        return DataLoader(Rows(feed), batch_sampler=feed.sampler, collate_fn=feed.collate, **feed.dataloader_options())


class Rows:
    def __init__(self, feed):
        self.feed = feed

    def __getitems__(self, ids):
        with closing(sqlite3.connect(self.feed.folder / "data.db")) as database:
            rows = [database.execute("SELECT * FROM samples WHERE id = ?", (id,)).fetchone() for id in ids]
        return [self.feed.sample(id, data, target) for id, data, target in rows]
