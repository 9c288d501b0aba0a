"""Records a module once, as a program that serves every size and runs without the module's Python."""

from davy.export._dims import Dim, dims
from davy.export._files import load, save
from davy.export._program import ExportedProgram
from davy.export._record import export

__all__ = ["Dim", "ExportedProgram", "dims", "export", "load", "save"]
