# SPDX-License-Identifier: GPL-2.0-or-later
"""Checks the models of the lock-free protocols with spin: each holds, and each mutant fails.

A model declares two mtypes: its variants, then its mutants. A mutant's comment has the violation
that it must cause, a pattern for its variants, and the barrier of the C code that it takes out.
"""

import fnmatch
import functools
import re
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest

pytestmark = pytest.mark.model

MODELS = Path(__file__).parent
TOP = MODELS.parent.parent
HOLDS = "nothing"

Mutant = namedtuple("Mutant", "name violation variants barrier")


class Model:
    def __init__(self, name, sources, larger):
        self.name, self.sources, self.larger = name, sources, larger
        self.path = MODELS / f"{name}.pml"
        variants, mutants = re.findall(r"^mtype = \{(.*?)\};", self.path.read_text(), re.S | re.M)
        self.variants = re.findall(r"\w+", variants)
        self.mutants = [
            Mutant(name, *(notes.split("; ") + [None])[:3])
            for name, notes in re.findall(r"^ +(\w+),? +/\* (.*) \*/$", mutants, re.M)
        ]

    def number(self, name):
        """Spin counts from 1, and from the end of each declaration."""
        names = self.variants[::-1] + [mutant.name for mutant in self.mutants[::-1]]
        return names.index(name) + 1 if name else 0

    def __str__(self):
        return self.name


ALL = [
    Model(
        "ring",
        ["hw/virtio/ring*.[ch]", "hw/virtio/virtqueue.c", "hw/virtio/inflight.h"],
        "-DSIZE=3",
    ),
    Model("post", ["util/iothread-loop.c"], "-DPOSTS=2"),
    Model("qcow2", ["block/qcow2/*.c"], "-DTOGETHER"),
    Model("waiting", ["block/qcow2/waiting.c"], "-DCHANGES=4"),
]

BARRIER = re.compile(
    r"\b(load_acquire|store_release|smp_mb|atomic_[a-z]+|__atomic_\w+)\(([^,)]*)"
)
# Operands that are no part of these protocols.
UNRELATED = {
    "&vq->ring",  # a ring is made once, by control code
    "&entry->inflight",  # orders the inflight record against a crash
    "&s->writable",  # these two only pick who reports the damage
    "&s->corrupt",
    "&s->header_undo",  # only says whether to take the header's lock
    "&s->header.unclean",  # the same
    "&ring->vq->vdev->has_put_off",  # these two pick who retries a recalled request
    "&ring->vq->vdev->draining",
    "&s->changes_at_workers",  # says whether to settle again
    "&bytes_under_way",  # a bound on memory
    "word",  # sets a bit of a dirty bitmap, which is read after a drain
}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    @functools.cache
    def verifier(model, larger):
        directory = tmp_path_factory.mktemp(model.name)
        # A small search takes less time than the optimizer would.
        defines, level = ([model.larger], "-O1") if larger else ([], "-O0")
        subprocess.run(["spin", *defines, "-a", model.path], cwd=directory, check=True)
        subprocess.run(
            ["gcc", "-w", level, "-DSAFETY", "-DNOFAIR", "-o", "pan", "pan.c"],
            cwd=directory,
            check=True,
        )
        return directory

    def run(model, variant, mutant=None, larger=False):
        """The first violation, or HOLDS after a search that left out no state."""
        limits = ["-m10000000", "-w24"] if larger else ["-m200000", "-w19"]
        output = subprocess.run(
            ["./pan", "-n", *limits],
            cwd=verifier(model, larger),
            env={"VARIANT": str(model.number(variant)), "MUTANT": str(model.number(mutant))},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
        if error := re.search(r"^pan:1: (?:assertion violated +!\((\w+)\)|(.*))", output, re.M):
            return error[1] or error[2]
        assert "Full statespace search" in output and "errors: 0" in output, output
        assert not re.search("too small|not completed|out of memory", output), output
        print(model, variant, re.search(r"(\S+) states, stored", output)[0])
        return HOLDS

    return run


@pytest.mark.parametrize("larger", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("model, variant", [(m, v) for m in ALL for v in m.variants], ids=str)
def test_protocol_holds(search, model, variant, larger):
    assert search(model, variant, larger=larger) == HOLDS


@pytest.mark.parametrize(
    "model, mutant",
    [pytest.param(m, mutant, id=f"{m}-{mutant.name}") for m in ALL for mutant in m.mutants],
)
def test_mutant(search, model, mutant):
    variants = fnmatch.filter(model.variants, mutant.variants)
    assert {search(model, variant, mutant.name) for variant in variants} == {mutant.violation}


def barriers_in(path):
    function = None
    for line in path.read_text().splitlines():
        if definition := re.match(r"\w.*?(\w+)\(", line):
            function = definition[1]
        for name, operand in BARRIER.findall(line):
            if operand not in UNRELATED:
                yield f"{name} in {function}"


@pytest.mark.parametrize("model", ALL, ids=str)
def test_model_has_just_the_barriers_of_the_code(model):
    paths = [path for pattern in model.sources for path in TOP.glob(pattern)]
    in_code = [barrier for path in paths for barrier in barriers_in(path)]
    assert sorted(in_code) == sorted(mutant.barrier for mutant in model.mutants if mutant.barrier)
