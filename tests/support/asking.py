"""Asking a table of a model that takes any request and answers with its prompt."""

import echo

from fanshot.engine import run_prompts


class Echo(echo.Echo):
    def vet_schema(self, schema):
        pass

    def vet(self, request):
        pass

    @property
    def prompts(self):
        return sorted(call.request.messages[-1].text for call in self.calls)


def ask(model, prompts, out, **options):
    return run_prompts(model, prompts, out=out, progress=False, **options)
