"""What the stand-in needs to know about a provider's synchronous endpoint."""


class Dialect:
    """One endpoint's form of requests, replies and errors. A dialect keeps no state.

    Besides overriding the defaults below, a subclass has these members:

    - `name`, the provider's, and `url_variable`, the environment variable for its base URL.
    - `complete_path`, the endpoint's path, and `schema()`, which returns the schema of its requests.
    - `authenticate(request, key)`, which raises an `ApiError` unless the request has the key.
    - `read(body, model, route)`, which returns a `ParsedRequest` or raises an `ApiError`.
    - `write(parsed, cache_use, output)`, which returns the reply's body.
    - `describe(model, context_tokens)`, which returns the body for `model_path`, if it has that path.
    - Methods that return an `ApiError`: `error(status, message)`, `no_credit()`, `unknown_model(name)`,
      `unsupported(field, value)`, `too_long(parsed, limit)`, `throttled(shortage)` and `failure(status)`.
    """

    url_suffix = ""  # What the provider's SDK expects at the end of the base URL.
    model_path = None  # The path that describes a model.
    caches_path = None  # The path of explicit caches.
    other_endpoints = ()  # The dialects of the provider's other endpoints.
    keeps_expired_results = True  # Whether a batch that expires returns the results that it has.

    @property
    def key_variable(self):
        return f"{self.name.upper()}_API_KEY"

    def env(self):
        """Return the environment variables that a client needs besides the URL and the key."""
        return {}

    def extra_routes(self, key):
        """Return the provider's routes that concern no model, batch or cache."""
        return []

    def for_endpoint(self, path):
        """Return the dialect of the provider's other endpoint at this path, or else this one."""
        for dialect in self.other_endpoints:
            if dialect.complete_path == path:
                return dialect
        return self

    def normalize(self, body):
        """Return the body in the one form that `read` expects, where the provider accepts several."""
        return body

    def read_headers(self, parsed, headers):
        """Apply to a live request the settings that the provider takes in headers."""

    def check_length(self, parsed, limit):
        """Check that the request fits a context of `limit` tokens."""
        if parsed.prompt.tokens > limit:
            raise self.too_long(parsed, limit)

    def metered_tokens(self, parsed, cache_use):
        """Return the tokens that count toward the rate limit."""
        return parsed.prompt.tokens

    def limit_headers(self, bucket):
        """Return the headers that report the state of one rate limit."""
        return {}

    def malformed(self, message, param):
        """Return the error for a request that breaks the wire contract."""
        return self.error(400, message)


def bearer_token(request):
    return request.headers.get("Authorization", "").removeprefix("Bearer ")
