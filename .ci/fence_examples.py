"""Lets the API reference show a docstring's `>>>` examples as code."""

import re
from typing import Any

import griffe


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            example = r"^>>> .*(\n.+)*"
            fenced = "```pycon\n\\g<0>\n```"
            obj.docstring.value = re.sub(example, fenced, obj.docstring.value, flags=re.MULTILINE)
