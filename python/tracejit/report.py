"""What a check finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Report:
    """It is true if the check passed."""

    passed: bool
    message: str
    stage: str | None = None  # "output" or "gradient"
    layer: str | None = None  # the path of the first that differs; "" for the module's own code

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self.message
