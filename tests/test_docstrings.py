"""Every public name has a docstring that agrees with its signature, as `help()` shows both."""

import dataclasses
import functools
import importlib
import inspect
import re

import pytest

# `gymwire.sb3` needs the trainers' virtual environment, so tests/ecosystem checks it.
PACKAGES = ["gymwire", "gymwire.aio", "gymwire.dm", "gymwire_envs", "gymwire_server"]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("gymwire")


def public_things(package):
    """Each exported function and class, and each public method and property that gymwire gave those classes."""
    module = importlib.import_module(package)
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing) or not is_ours(thing):
            continue
        yield name, thing
        if not inspect.isclass(thing):
            continue
        for member in inspect.classify_class_attrs(thing):
            if member.name.startswith("_") or not is_ours(member.defining_class):
                continue
            if isinstance(member.object, property | functools.cached_property):
                yield f"{name}.{member.name}", member.object
            elif isinstance(member.object, classmethod | staticmethod) or inspect.isfunction(member.object):
                yield f"{name}.{member.name}", getattr(thing, member.name)


def sections_of(docstring):
    """The text under each heading, such as "Args:"."""
    return dict(re.findall(r"^(\w+):\n((?:    .*\n?)+)", inspect.cleandoc(docstring), re.MULTILINE))


def names_in(section):
    return set(re.findall(r"^    \*{0,2}(\w+):", section, re.MULTILINE))


def faults_of(thing):
    # Not `inspect.getdoc`, which would fall back on a docstring that was written for a base class.
    if not thing.__doc__ or (inspect.isclass(thing) and thing.__doc__.startswith(f"{thing.__name__}(")):
        return ["has no docstring"]
    if isinstance(thing, property | functools.cached_property):
        return []
    sections = sections_of(thing.__doc__)
    if inspect.isclass(thing):
        return faults_of_class(thing, sections)
    signature = inspect.signature(thing)
    faults = faults_of_arguments(signature, names_in(sections.get("Args", "")))
    has_returns = "Returns" in sections or "Yields" in sections
    if signature.return_annotation in (None, "None"):
        if has_returns:
            faults.append("has Returns, but returns nothing")
    elif not has_returns:
        faults.append("has no Returns")
    return faults


def faults_of_class(cls, sections):
    arguments = names_in(sections.get("Args", ""))
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        # The arguments of a record are its attributes.
        return faults_of_arguments(
            inspect.signature(cls), arguments | names_in(sections.get("Attributes", ""))
        )
    # Users do not construct errors, nor the classes whose docstrings say what gives them one.
    if issubclass(cls, Exception) or not is_ours(cls.__init__) or "Get one from" in cls.__doc__:
        return []
    return faults_of_arguments(inspect.signature(cls), arguments)


def faults_of_arguments(signature, described):
    real = {name for name in signature.parameters if name != "self" and not name.startswith("_")}
    missing = [f"leaves out the argument {name}" for name in sorted(real - described)]
    return missing + [f"names {name}, which is no argument" for name in sorted(described - real)]


def check_package(package):
    things = dict(public_things(package))
    assert things
    faults = [f"{name} {fault}" for name, thing in things.items() for fault in faults_of(thing)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("package", PACKAGES)
def test_public_docstrings_agree_with_their_signatures(package):
    check_package(package)


def test_the_walk_reaches_inherited_and_blocking_members():
    names = {name for package in ("gymwire", "gymwire_envs") for name, _ in public_things(package)}
    assert {"Client.make", "RemoteEnv.rollout", "Snapshot.load", "GoRight.P", "Cell.can_stand"} <= names


def test_each_kind_of_fault_is_found():
    def undocumented() -> None:
        pass

    def wrong(kept, forgotten) -> int:
        """Adds.

        Args:
            kept: A number.
            renamed: Another.
        """

    assert faults_of(undocumented) == ["has no docstring"]
    assert faults_of(wrong) == [
        "leaves out the argument forgotten",
        "names renamed, which is no argument",
        "has no Returns",
    ]
