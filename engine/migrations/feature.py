"""The feature that puts the migrations to work in an open folder."""

from ..backend import Backend
from ..features import Feature
from ..store.formats import FORMAT
from ..store.manifest import Manifest
from ..store.records import StoredReplies
from ..store.results import journal_is_lost
from .lost_journal import restore_journal
from .replies import EarlierReplies


class EarlierFormats(Feature):
    """Restores a lost journal, and finds replies under the keys that earlier formats gave them."""

    async def folder_opened(self, manifest: Manifest) -> None:
        if manifest.study and journal_is_lost(self.storage.folder, self.storage.journal):
            await restore_journal(self.storage.folder, manifest, self.storage.journal)

    def reply_source(self, backend: Backend, replies: StoredReplies) -> StoredReplies:
        """Take the place of the plain look-up, so this feature must come before any that wraps that."""
        if self.storage.journal.oldest_format < FORMAT:
            return EarlierReplies(backend, self.storage.journal)
        return replies
