"""What the kernels are compiled for: a processor and a dtype."""

import json
import os
from dataclasses import asdict, dataclass
from functools import cache

import llvmlite.binding as llvm

TARGET_VARIABLE = "FANSHOT_KERNEL_TARGET"
"""The environment variable that gives the compiler's process its target."""


@dataclass(frozen=True)
class Target:
    """A processor, by LLVM's names, and the shape of the code that suits it.

    Matrix products take their operands in 32-bit *words*. A word is one float32, or, where the processor multiplies
    bfloat16 itself, two elements that are neighbours along the sum.
    """

    triple: str
    cpu: str
    features: str
    """The processor's features, as in "+avx2,-avx512f"."""
    dtype: str
    lanes: int
    """How many float32 numbers a vector holds."""
    registers: int
    """How many vector registers there are."""
    elements_per_word: int

    @classmethod
    def of(cls, triple: str, cpu: str, features: str, dtype: str) -> "Target":
        """Return the target that makes the most of a processor's features."""
        feature_list = features.split(",")
        lanes = 4
        registers = 32
        if "+avx512f" in feature_list:
            lanes = 16
        elif "+avx" in feature_list:
            lanes = 8
            registers = 16
        elif triple.startswith("x86"):
            registers = 16

        elements_per_word = 1
        if dtype == "bfloat16" and "+avx512bf16" in feature_list:
            elements_per_word = 2
        return cls(triple, cpu, features, dtype, lanes, registers, elements_per_word)

    @classmethod
    def of_this_machine(cls, dtype: str) -> "Target":
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system. The processor's name then implies them.
            features = ""
        return cls.of(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, dtype)

    @property
    def panel_vectors(self) -> int:
        """How many vectors wide one panel of a linear layer's weights is."""
        return self.registers // 8

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def machine(self) -> llvm.TargetMachine:
        """Return LLVM's code generator for this processor."""
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        architecture = llvm.Target.from_triple(self.triple)
        return architecture.create_target_machine(self.cpu, self.features, opt=3, jit=True)


@cache
def target_to_compile() -> Target:
    """Return the target of the compiler's process. Its fields are constants in the kernels' source."""
    if TARGET_VARIABLE not in os.environ:
        return Target.of_this_machine("float32")
    return Target(**json.loads(os.environ[TARGET_VARIABLE]))
