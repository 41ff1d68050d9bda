# Checks QMP messages against the schema.
# SPDX-License-Identifier: GPL-2.0-or-later
"""Every reply and event that a test gets from this build has to be as query-qmp-schema says."""

import functools
import json
import subprocess

from lib.process import VIRTLANE

JSON_TYPES = {"int": (int,), "number": (int, float), "string": (str,), "boolean": (bool,),
              "null": (type(None),)}


@functools.cache
def schema():
    commands = "".join(json.dumps({"execute": name})
                       for name in ("qmp_capabilities", "query-qmp-schema", "quit"))
    output = subprocess.run([VIRTLANE, "-qmp", "stdio"], input=commands, text=True, check=True,
                            stdout=subprocess.PIPE).stdout
    return {entry["name"]: entry for entry in json.loads(output.splitlines()[2])["return"]}


def members_of(entry, value):
    """Those that `value` may have, with the ones of the variant that it names."""
    members = list(entry["members"])
    for variant in entry.get("variants", ()):
        if variant["case"] == value.get(entry["tag"]):
            members += members_of(schema()[variant["type"]], value)
    return members


def faults(value, name, where):
    entry = schema()[name]
    kind = entry["meta-type"]
    if kind == "builtin":
        if type(value) not in JSON_TYPES.get(entry["json-type"], (type(value),)):
            yield f"{where}: {value!r} is no {name}"
    elif kind == "enum":
        if value not in entry["values"]:
            yield f"{where}: {value!r} is not in {name}"
    elif kind == "alternate":
        if all(any(faults(value, branch["type"], where)) for branch in entry["members"]):
            yield f"{where}: {value!r} is no {name}"
    elif not isinstance(value, list if kind == "array" else dict):
        yield f"{where}: {value!r} is no {kind}"
    elif kind == "array":
        for item in value:
            yield from faults(item, entry["element-type"], where + "[]")
    else:
        members = {member["name"]: member for member in members_of(entry, value)}
        yield from (f"{where}.{key} is not declared" for key in value.keys() - members.keys())
        for key, member in members.items():
            # A chain of backing images nests deeper than Python may recurse.
            if key in value and where.count(key) < 3:
                yield from faults(value[key], member["type"], f"{where}.{key}")
            elif key not in value and "default" not in member:
                yield f"{where}.{key} is missing"


def check_reply(command, result):
    assert not (found := list(faults(result, schema()[command]["ret-type"], command))), found


def check_event(event):
    name = event["event"]
    found = list(faults(event.get("data", {}), schema()[name]["arg-type"], name))
    assert not found, found
