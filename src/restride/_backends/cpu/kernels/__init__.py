"""The emitters, which turn a spec into LLVM IR. A call whose code is at hand imports none."""
