"""Holds every call of script() to that script's header, since most run only against a host."""

import ast
from pathlib import Path

import pytest

from llamastead.remote.scripts import parts, script, sources

ROOT = Path(__file__).parents[3]


def _named(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


class Calls:
    def __init__(self, texts):
        self._calls, self._values, self._place = [], {}, {}
        for path, text in texts.items():
            module = ast.parse(text)
            self._index(module, path, [module])

    def _index(self, node, path, scopes):
        self._place[node] = path, scopes
        match node:
            case ast.Call():
                self._calls.append(node)
            case ast.Assign([ast.Subscript(target, key)]):
                self._note(target, ast.Dict([key], [node.value]), scopes[-1])
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if value:
                self._note(target, value, scopes[-1])
            case ast.Return(value) if value:
                self._values.setdefault((None, scopes[-1].name), []).append(value)
            case ast.FunctionDef():
                scopes = [*scopes, node]
        for child in ast.iter_child_nodes(node):
            self._index(child, path, scopes)

    def _note(self, target, value, scope):
        owner = scope if isinstance(target, ast.Name) else None
        self._values.setdefault((owner, _named(target)), []).append(value)

    def _keys(self, node):
        """Of the dictionary after a `**`."""
        match node:
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return {k for key, v in pairs for k in ([key.value] if key else self._keys(v))}
            case ast.BinOp(left, ast.BitOr(), right):
                return self._keys(left) | self._keys(right)
            case ast.Call(ast.Attribute(attr="fromkeys"), [keys, *_]):
                return set(ast.literal_eval(keys))
        path, scopes = self._place[node]
        if isinstance(node, ast.Name):
            found = [each for scope in scopes for each in self._values.get((scope, node.id), [])]
        else:  # an attribute or a function's result: in this module if it has one, or else in any
            found = self._values.get((None, _named(getattr(node, "func", node))), [])
            found = [each for each in found if self._place[each][0] == path] or found
        assert found, f"{path}:{node.lineno}: cannot tell the keys of {ast.unparse(node)}"
        return set().union(*map(self._keys, found))

    def _passed(self, call, but=()):
        words = (word for word in call.keywords if (word.arg or _named(word.value)) not in but)
        return {k for word in words for k in ([word.arg] if word.arg else self._keys(word.value))}

    def __iter__(self):
        """Each as its place, the script's name and the names of its values."""
        for call in (each for each in self._calls if _named(each.func) == "script"):
            path, scopes = self._place[call]
            if isinstance(call.args[0], ast.Constant):
                yield f"{path}:{call.lineno}", call.args[0].value, self._passed(call)
                continue
            # The function around it passes on a name, and more values, from its own callers.
            function = scopes[-1]
            own = [each.arg for each in function.args.args]
            fixed = self._passed(call, but=[function.args.kwarg.arg])
            for outer in (each for each in self._calls if _named(each.func) == function.name):
                name = outer.args[own.index(call.args[0].id)].value
                place = f"{self._place[outer][0]}:{outer.lineno}"
                yield place, name, fixed | self._passed(outer, but=own)


def _faults(calls):
    for place, name, keys in calls:
        try:
            script(name, **dict.fromkeys(keys, ""))
        except TypeError as error:
            yield f"{place}: {error}"


@pytest.fixture(scope="module")
def calls():
    folders = ("llamastead", "tasks", "benchmarks", "tests/gpu", "tests/host", "tests/lab")
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    return list(Calls({path.relative_to(ROOT): path.read_text("utf-8") for path in paths}))


def test_every_call_passes_what_its_script_declares(calls):
    assert list(_faults(calls)) == []


def test_every_script_is_called(calls):
    assert {part for _, name, _ in calls for part in parts(name)} == set(sources())


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("script('head', file=1)", "a:1: the script head needs count"),
        (
            "v = {'file': 1, 'count': 2}\nv['end'] = 3\nscript('head', **v)",
            "a:3: the script head does not take end",
        ),
        (
            "def run(how, **more): script(how, file=1, **more)\nrun('head', start=1)",
            "a:2: the script head needs count",
        ),
    ],
)
def test_a_wrong_call_is_found(text, fault):
    assert list(_faults(Calls({"a": text}))) == [fault]
