"""An mlx-lm model on this machine."""

from pathlib import Path
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from ratchet.errors import InputError
from ratchet.models.draws import Rendered, Sampling, Tokens, digest
from ratchet.models.engine import Engine
from ratchet.models.model import Folder
from ratchet.models.store import stored_models, writable
from ratchet.models.tree_model import TreeModel
from ratchet.models.weights import download, folder_revision, is_commit

_engines: WeakValueDictionary[str, Engine] = WeakValueDictionary()
_loading = Lock()


class LocalModel(TreeModel):
    """The weights are loaded at the first draw that the store does not have."""

    def __init__(
        self,
        name: str,
        revision: str | None,
        chat_template: bool | str,
        system: str | None,
        sampling: Sampling,
        store: Folder | None,
    ) -> None:
        identity = {"name": name, "chat_template": chat_template, "system": system}
        super().__init__(identity, sampling, store)
        path = Path(name).expanduser()
        self.path = path.resolve() if name and path.is_dir() else None
        if self.path:
            identity |= {"name": self.path.name, "revision": folder_revision(self.path)}
        else:
            identity["revision"] = self._commit(revision)
        self._held: list[Engine] = []  # shared with the copies that `using` makes

    def _commit(self, revision: str | None) -> str | None:
        """Unless one is asked for, keep to the revision that the store's draws came from."""
        if revision is None and self.folder:
            known = [*stored_models(writable(self.folder)), *stored_models(self.folder)]
            stored = (m for m in reversed(known) if m["name"] == self.name)
            revision = next((m["revision"] for m in stored if "revision" in m), None)
        return (
            revision if is_commit(revision) else download(self.name, revision, ["config.json"]).name
        )

    @property
    def engine(self) -> Engine:
        if not self._held:
            with _loading:
                name = digest(self.identity)
                _engines[name] = engine = _engines.get(name) or self._load()
                self._held.append(engine)
        return self._held[0]

    def open(self) -> tuple[Any, Any, dict[str, Any]]:
        """A new copy of mlx-lm's model, with its tokenizer and configuration."""
        from mlx_lm.utils import load_model, load_tokenizer

        folder = self.path or download(self.name, self.identity["revision"])
        try:
            model, config = load_model(folder, lazy=True)
            tokenizer = load_tokenizer(folder)._tokenizer
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise InputError(f"model {self.name}: mlx-lm cannot load it: {cause}") from None
        return model, tokenizer, config.get("text_config", {}) | config

    def text(self, tokenizer: Any) -> "Text":
        return Text(tokenizer, self.identity["chat_template"], self.identity["system"])

    def _load(self) -> Engine:
        from ratchet.models.networks import network_for

        model, tokenizer, config = self.open()
        listed = config.get("eos_token_id")
        ends = {*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id}
        text = self.text(tokenizer)
        context = config.get("max_position_embeddings") or config.get("n_positions")
        return Engine(network_for(model), text.render, text.decode, ends - {None}, context)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_held": []}


class Text:
    """Prompts to tokens, and tokens to replies."""

    def __init__(self, tokenizer: Any, template: bool | str, system: str | None) -> None:
        self.tokenizer, self.system = tokenizer, system
        self.template = template if isinstance(template, str) else None
        self.chat = bool(self.template or (template and tokenizer.chat_template))
        # SentencePiece drops the space that starts a text, so replies are decoded after a letter.
        self.anchor = tokenizer.encode("a", add_special_tokens=False)
        self.skip = len(tokenizer.decode(self.anchor))

    def render(self, prompt: str, prefill: str) -> Rendered:
        if self.chat:
            turns = [("system", self.system)] * (self.system is not None) + [("user", prompt)]
            prompt = self.tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in turns],
                chat_template=self.template,
                add_generation_prompt=True,
                tokenize=False,
            )
        elif self.system:
            prompt = f"{self.system}\n\n{prompt}"
        text = prompt + prefill
        # A chat template writes its own start token.
        return Rendered(text, tuple(self.tokenizer.encode(text, add_special_tokens=not self.chat)))

    def decode(self, tokens: Tokens) -> str:
        text = self.tokenizer.decode([*self.anchor, *tokens], clean_up_tokenization_spaces=False)
        return str(text)[self.skip :]
