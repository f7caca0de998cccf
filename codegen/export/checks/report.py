"""A list of named checks, as text, JSON and JUnit XML."""

from dataclasses import asdict, dataclass
from typing import Any, Literal
from xml.etree import ElementTree

from vibroc.core.errors import VerificationError


@dataclass(frozen=True)
class Check:
    """The status "not run" marks a requested check that could not be made. It never counts as passed."""

    name: str
    status: Literal["passed", "failed", "not run", "not applicable"]
    detail: str


def create_check(name: str, passed: bool, detail: str) -> Check:
    return Check(name, "passed" if passed else "failed", detail)


@dataclass(frozen=True, repr=False)
class Report:
    title: str
    checks: tuple[Check, ...]

    @property
    def problems(self) -> list[Check]:
        return [check for check in self.checks if check.status in ("failed", "not run")]

    @property
    def passed(self) -> bool:
        return not self.problems

    def raise_on_failure(self) -> None:
        if problems := self.problems:
            others = ", ".join(f"{check.name} {check.status}" for check in problems[1:])
            more = f" (also {others})" if others else ""
            raise VerificationError(
                f"{self.title}: {problems[0].name} {problems[0].status}: {problems[0].detail}{more}"
            )

    def as_dict(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "passed": self.passed,
            "checks": [asdict(check) for check in self.checks],
        }

    def format_junit(self) -> bytes:
        def to_printable(value: str) -> str:
            return "".join(character if character.isprintable() else " " for character in value)

        tags = {"failed": "failure", "not run": "error", "not applicable": "skipped"}
        statuses = [check.status for check in self.checks]
        counts = zip(("failures", "errors", "skipped"), (str(statuses.count(status)) for status in tags))  # type: ignore[arg-type]
        suite = ElementTree.Element("testsuite", dict(counts), name=to_printable(self.title), tests=str(len(statuses)))
        for check in self.checks:
            case = ElementTree.SubElement(
                suite, "testcase", classname=to_printable(self.title), name=to_printable(check.name)
            )
            if check.status in tags:
                ElementTree.SubElement(case, tags[check.status], message=to_printable(check.detail))
            ElementTree.SubElement(case, "system-out").text = to_printable(check.detail)
        return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))

    def __repr__(self) -> str:
        width = max(len(check.name) for check in self.checks)
        rows = (f"  {check.name:<{width}}  {check.status:<14}  {check.detail}" for check in self.checks)
        return "\n".join([f"Checks of {self.title}", *rows])
