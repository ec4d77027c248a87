"""What a C program sees of a policy: two structs and a function, around the translated graph."""

import dataclasses
import math
import re
import zlib
from string import Template

from tfrl.core.spaces.actions import Actions
from tfrl.policies.portable.c.translation import FUNCTION, Field, Translation

#: Both files start with this, by which a later export knows that it may replace them.
SIGNATURE = "/* Written by tfrl. The next export replaces this file, so do not edit it. */"
#: The graph's input that the source fills with random numbers itself.
NOISE_KEY = "noise"

_C_TYPES = {"float32": "float", "int32": "int32_t", "uint8": "uint8_t", "bool": "bool"}

_HEADER = Template("""\
$signature
#ifndef TFRL_${prefix}_H
#define TFRL_${prefix}_H $checksum

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

$declarations

#ifdef __cplusplus
}
#endif

#endif
""")

_DECLARATIONS = Template("""\
typedef struct {
$inputs
} ${prefix}_inputs;

typedef struct {
$outputs
} ${prefix}_outputs;

/* $notes */
void ${prefix}_step(const ${prefix}_inputs *in, ${prefix}_outputs *out);""")

_SEED_DECLARATION = Template("""

/* The policy draws its actions. Every run of a program draws alike, unless it gives another seed. */
void ${prefix}_seed(uint64_t seed);""")

_SOURCE = Template("""\
$signature
/* The graph is translated by emx-onnx-cgen. Compile as C99 or later, and link with -lm. */
#include "$header_name"

#if TFRL_${prefix}_H != $checksum
#error "The header belongs to another export. Export the policy again."
#endif
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "The output valid relies on NaN and infinity. Compile without -ffast-math, or add -fno-finite-math-only."
#endif

#include <math.h>
$code
$generator
void ${prefix}_step(const ${prefix}_inputs *in, ${prefix}_outputs *out) {
$draws    $function(
        $arguments);
}
""")

_GENERATOR = Template("""
static uint64_t generator;

void ${prefix}_seed(uint64_t seed) {
    generator = seed;
}

/* SplitMix64 (Steele, Lea and Flood 2014), as a float strictly between 0 and 1. */
static float draw_uniform(void) {
    uint64_t bits = generator += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return ((float)(bits >> 41) + 0.5f) * 0x1p-23f;
}
""")

_DRAWS = Template("""\
    /* Normal numbers for the continuous actions, and then Gumbel's for the choices. */
    float noise[$size];
    for (int32_t i = 0; i < $size; ++i) {
        float exponential = -logf(draw_uniform());
        if (i < $normals) {
            noise[i] = sqrtf(2.0f * exponential) * cosf(6.2831853f * draw_uniform());
        } else {
            noise[i] = -logf(exponential);
        }
    }
""")


@dataclasses.dataclass(frozen=True)
class Program:
    """The two files of an export.

    Attributes:
        stem: Their name, without the suffix.
    """

    stem: str
    translation: Translation
    actions: Actions

    @property
    def prefix(self) -> str:
        """The stem as the start of a C identifier."""
        name = re.sub(r"\W", "_", self.stem, flags=re.ASCII)
        if re.match(r"_?[A-Za-z]", name):
            return name
        return f"policy_{name}"

    @property
    def inputs(self) -> list[Field]:
        """The fields that the caller fills."""
        return [field for field in self.translation.inputs if field.name != NOISE_KEY]

    @property
    def outputs(self) -> list[Field]:
        return self.translation.outputs

    def header(self) -> str:
        return self._fill(_HEADER, declarations=self._declarations(), checksum=self._checksum())

    def source(self) -> str:
        # Without const, since to C99 an array of constant arrays is not itself constant.
        arguments = [f"(void *)&in->{field.name}" for field in self.inputs]
        generator = ""
        draws = ""
        if self._draws:
            normals = self.actions.continuous.size if self.actions.continuous else 0
            generator = self._fill(_GENERATOR)
            draws = self._fill(_DRAWS, size=math.prod(self.actions.noise_shape), normals=normals)
            arguments.append("(void *)noise")
        arguments += [f"(void *)&out->{field.name}" for field in self.outputs]
        return self._fill(
            _SOURCE,
            header_name=f"{self.stem}.h",
            checksum=self._checksum(),
            code=self.translation.code,
            generator=generator,
            draws=draws,
            function=FUNCTION,
            arguments=",\n        ".join(arguments),
        )

    @property
    def _draws(self) -> bool:
        return self.inputs != self.translation.inputs

    def _declarations(self) -> str:
        inputs = "\n".join(map(_member, self.inputs))
        outputs = "\n".join(map(_member, self.outputs))
        declarations = self._fill(_DECLARATIONS, inputs=inputs, outputs=outputs, notes="\n   ".join(self._notes()))
        if self._draws:
            declarations += self._fill(_SEED_DECLARATION)
        return declarations

    def _notes(self) -> list[str]:
        notes = ["One decision. Check out->valid: it is false if an input was bad or the network overflowed."]
        names = {field.name for field in self.inputs}
        if "state" in names:
            notes.append("in->state is zeros at the start, and then a copy of the last out->next_state.")
        if "uniform" in names:
            notes.append("in->uniform is a new random number in [0, 1) for each call.")
        memory = "static memory" if self.translation.has_static_buffers else "stack"
        notes.append(f"Its buffers take up to {self.translation.buffer_bytes} bytes of {memory}.")
        if self._draws or self.translation.has_static_buffers:
            notes.append("Call it from one thread at a time.")
        return notes

    def _checksum(self) -> str:
        return f"{zlib.crc32(self._declarations().encode()):#010x}"

    def _fill(self, template: Template, **values: object) -> str:
        return template.substitute(values, signature=SIGNATURE, prefix=self.prefix)


def _member(field: Field) -> str:
    """A struct's line. One number is a plain value, whatever its shape."""
    axes = ""
    if math.prod(field.shape) != 1:
        axes = "".join(f"[{size}]" for size in field.shape)
    return f"    {_C_TYPES[field.dtype.name]} {field.name}{axes};"
