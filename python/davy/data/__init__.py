"""Labelled text from TSV and CSV files as ragged batches, and a queue of batches between threads."""

from davy.data._file import TextFile
from davy.data._queue import BatchQueue, Step, TextBatch
from davy.data._reader import TextReader
from davy.data._vocabulary import Vocabulary

__all__ = ["BatchQueue", "Step", "TextBatch", "TextFile", "TextReader", "Vocabulary"]

for _name in __all__:
    globals()[_name].__module__ = __name__
