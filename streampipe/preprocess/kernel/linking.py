"""Compiling functions that only other compiled functions call.

numba optimizes each function and makes machine code of it, then does both again inside each caller, and so on up.
That was half of the time to compile. These are left as they are until the function that Python calls takes them in.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LibraryForCallers(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Callers get a copy. In the original, LLVM is told that the functions are elsewhere, so it emits none."""
        module: Any = self._final_module
        self._shared_module = copy = module.clone()
        for function in module.functions:
            if not function.is_declaration:
                if function.linkage == Linkage.external:
                    copy.get_function(function.name).linkage = Linkage.linkonce_odr
                function.linkage = Linkage.available_externally


class ForCallersOnly(Compiler):
    def __init__(self, typing_context: Any, context: Any, _library: Any, *others: Any) -> None:
        super().__init__(typing_context, context, _LibraryForCallers(context.codegen(), "inner"), *others)
