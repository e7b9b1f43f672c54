"""Qwen's tokenizer takes two seconds to build, which is most of the load of a tiny checkpoint."""

from functools import cache

from tt_policy_nodes.groot.inputs.tokenizer import TextTokenizer


@cache
def build_each_tokenizer_once():
    built, build = {}, TextTokenizer.__init__

    def reuse(self, folder):
        files = [folder / name for name in ("tokenizer.json", "vocab.json", "merges.txt")]
        content = tuple(file.is_file() and file.read_bytes() for file in files)
        if content not in built:
            build(self, folder)
            built[content] = self._tokenizer
        self.folder, self._tokenizer = folder, built[content]

    TextTokenizer.__init__ = reuse
