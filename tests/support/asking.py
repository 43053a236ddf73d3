"""Runs a table of prompts on a model that accepts any request and replies with its prompt."""

import echo

from fanshot.engine import run_prompts


class Echo(echo.Echo):
    """An echoing backend that refuses no schema and no setting."""

    def vet_schema(self, schema):
        pass

    def vet(self, request):
        pass

    @property
    def prompts(self):
        """The last message of each request so far, sorted."""
        return sorted(call.request.messages[-1].text for call in self.calls)


def ask(model, prompts, out, **options):
    """Call `run_prompts` with no progress bar."""
    return run_prompts(model, prompts, out=out, progress=False, **options)
