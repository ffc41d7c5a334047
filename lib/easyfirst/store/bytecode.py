"""What a function's compiled code says of the variables, attributes and modules that it uses."""

import dis
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

GROWERS = {"append", "extend", "add"}


@dataclass
class Uses:
    names: set[str] = field(default_factory=set)  # of globals, attributes and modules
    globals: set[str] = field(default_factory=set)
    attributes: set[tuple[str, str]] = field(default_factory=set)  # each after its owner's name
    texts: set[str] = field(default_factory=set)
    imports: list[tuple[str, tuple[str, ...], int]] = field(default_factory=list)
    # These two are never read, so they are its outputs and not its inputs.
    grown: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(maxsize=1000)
def uses_of(code: CodeType) -> Uses:
    uses, reads = Uses(), Counter[str]()
    for each in nested(code):
        uses.names.update(each.co_names)
        uses.texts.update(value for value in each.co_consts if isinstance(value, str))
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps[:-1]):
            name, before, after = step.argval, steps[at - 1], steps[at + 1]
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                uses.globals.add(name)
            match step.opname:
                case "LOAD_GLOBAL" | "LOAD_NAME" | "LOAD_DEREF" if str(after.argval) in GROWERS:
                    uses.grown.add(name)
                case "LOAD_GLOBAL" | "LOAD_NAME" | "LOAD_DEREF":
                    reads[name] += 1
                case "STORE_GLOBAL" | "STORE_DEREF":
                    uses.assigned.add(name)
                    # `calls += 1` reads it only to count.
                    reads[name] -= before.opname == "BINARY_OP" and before.argrepr == "+="
                case "LOAD_ATTR" | "LOAD_METHOD":
                    uses.attributes.add((str(before.argval), name))
                case "IMPORT_NAME":
                    uses.imports.append((name, before.argval or (), steps[at - 2].argval))
    if uses.names & {"query", "eval"}:  # pandas reads the variable in "level < @most"
        uses.globals.update(re.findall(r"@(\w+)", " ".join(uses.texts)))
    read = {name for name, count in reads.items() if count > 0}
    uses.grown -= read
    uses.assigned -= read
    return uses
