"""Logs for TensorBoard, which the package `tensorboardX` writes."""

from davy.utils.tensorboard.writer import FileWriter, RecordWriter, SummaryWriter

__all__ = ["FileWriter", "RecordWriter", "SummaryWriter"]
