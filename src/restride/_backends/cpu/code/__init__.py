"""Finds machine code for this processor and maps it into memory, without LLVM where it can."""
