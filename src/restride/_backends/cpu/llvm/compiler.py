"""Compiles IR to position-independent machine code."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from restride._backends.cpu.code.loader import architecture
from restride._backends.cpu.code.processor import Processor

from .guard import guarded
from .link import link

# LLVM's generic models, which tune for the processors that have each set.
_MODELS = {"avx512": "x86-64-v4", "avx2": "x86-64-v3", "neon": "generic"}


def compile_function(ir: str, cpu: Processor) -> bytes:
    return link(guarded(_emitted, ir, cpu, "emit_object"))


def assembly(ir: str, cpu: Processor) -> str:
    return str(guarded(_emitted, ir, cpu, "emit_assembly"))


def _emitted(ir: str, cpu: Processor, method: str) -> Any:
    context, machine = llvm.create_context(), _machine(Processor(cpu.isa, cpu.is_windows))
    module = _optimized(ir, machine, context)
    output = getattr(machine, method)(module)
    # These are closed only on success, and the module first, as its context would free it again.
    module.close()
    context.close()
    return output


def _optimized(ir: str, machine: Any, context: Any) -> Any:
    module = llvm.parse_assembly(ir, context)
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    # The emitters already choose their instructions, so only clean-up is needed. LLVM's full
    # pipeline would merge their shuffles into slower ones.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


@cache
def _machine(cpu: Processor) -> Any:
    isa = cpu.isa
    if isa.architecture == architecture():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # Every 64-bit x86 takes a prefetch for writing. On Arm, macOS and Windows keep x18 to
    # themselves.
    features = ",".join(f"+{n}" for n in (*isa.features, "prfchw" if cpu.is_x86 else "reserve-x18"))
    system = "pc-windows-elf" if cpu.is_windows and cpu.is_x86 else "unknown-linux-gnu"
    return llvm.Target.from_triple(f"{isa.architecture}-{system}").create_target_machine(
        _MODELS.get(isa.name, "x86-64"), features, opt=2, reloc="pic", codemodel="small"
    )
