"""Each fast path against the plain one, and what holds for any dialogue."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F  # noqa: N812
from transformers import AutoModel

from cluster.errors import UserError
from tests.helpers import dialogues, sample, silent
from tst_train import Parser, metrics
from tst_train.corpora.dialogue import Dialogue
from tst_train.model.batch import Batch, by_budget
from tst_train.model.encoder import PackedEncoder, dropout
from tst_train.model.settings import ModelSettings
from tst_train.model.store import Model
from tst_train.training.loop import Trainer
from tst_train.training.settings import LoopSettings

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model(trained):
    model = Model.load(trained)
    model.network.eval().precision = torch.float32
    return model


def parents(network, windows):
    tokens, graph = Batch.of(windows, CPU)
    return network.head.parents(network.head(network.encoder(tokens, network.dtype), graph), graph)


@pytest.mark.parametrize("pooling", ["mean", "separator"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "electra", "distilbert", "mpnet"])
def test_the_encoder_computes_what_transformers_does(make_encoder, kind, pooling, tmp_path):
    folder = make_encoder(kind)
    Model.from_encoder(folder, ModelSettings(width=32, pooling=pooling), ["a"], 0).save(tmp_path)
    model, stock = Model.load(tmp_path), AutoModel.from_pretrained(folder).eval()
    ours = model.network.encoder.eval()
    assert isinstance(ours, PackedEncoder) == (kind not in ("distilbert", "mpnet"))
    full = Dialogue(["a"] * 94, [""] * 94, [])
    model.windower.window_units = 63
    windows = model.windower([*sample("dev")[:9], full, Dialogue(["a"] * 9, ["ok " * 46] * 9, [])])
    plain = torch.stack(
        [
            unit.mean(0) if pooling == "mean" else unit[0]
            for w in windows.to_pylist()
            for unit in stock(torch.tensor([w["tokens"]]))[0][0].tensor_split(w["marks"][1:])
        ]
    )
    tokens = Batch.of(windows, CPU).tokens
    fast = ours(tokens, torch.float32)
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    direction = torch.randn_like(plain)
    (fast * direction).sum().backward()
    (plain * direction).sum().backward()
    expected = stock.get_input_embeddings().weight.grad
    torch.testing.assert_close(ours.words.grad, expected, atol=2e-3, rtol=1e-3)
    with torch.no_grad():
        frozen = model.network.freeze().encoder(tokens, model.network.dtype)
    assert F.cosine_similarity(frozen.float(), plain).min() > 0.995


def test_the_head_computes_the_papers_equations(model):
    head, windows = model.network.head, model.windower(sample("dev")[:1])
    graph = Batch.of(windows, CPU).graph
    vectors = torch.randn(len(graph.slot_of), 32)
    h = head.project(vectors)
    h = h + head.gru(h)[0]
    kinds = graph.edge_kinds[graph.edges[0]]
    e = torch.cat([embed(kinds[..., n]) for n, embed in enumerate(head.edge_embeddings)], -1)
    (layer,) = head.structure
    q, k, v = layer.node_qkv(h).unflatten(-1, (3, 4, 8)).unbind(1)
    r, f = layer.edge_kv(e).unflatten(-1, (2, 4, 8)).unbind(2)
    weights = ((q[:, None] * (k + r)).sum(-1) / 8**0.5).softmax(1)
    h = layer.norm(h + layer.out((weights[..., None] * (v + f)).sum(1).flatten(1)))
    n = len(h)
    joined = torch.cat([h[:, None].expand(n, n, -1), h.expand(n, n, -1), e], -1)

    def mlp(own):
        first = torch.cat([own.child.weight, own.parent.weight, own.edge.weight], 1)
        return own.out(F.gelu(F.linear(joined, first, own.child.bias)))

    logits, later = mlp(head.link) + mlp(head.relation), torch.ones(n, n).triu().bool()[..., None]
    both = logits.masked_fill(later, -torch.inf)[1:].flatten(1).softmax(-1)  # parent and relation
    plain = both.view(n - 1, n, -1).sum(-1)
    torch.testing.assert_close(head.parents(head(vectors, graph), graph).exp(), plain)


def test_the_pointer_head_computes_liu_and_chens_equations(encoder):
    settings = ModelSettings(width=32, head="pointer", joint_labels=False)
    model = Model.from_encoder(encoder, settings, ["a", "b", "c"], 0)
    head, graph = model.network.eval().head, Batch.of(model.windower(sample("dev")[:1]), CPU).graph
    vectors = torch.randn(n := len(graph.slot_of), 32)
    h, state = head.gru(head.project(vectors))[0], head(vectors, graph)
    logits = head.link.out((head.link.child(h)[:, None] + head.link.parent(h)).tanh())[..., 0]
    plain = logits.masked_fill(torch.ones(n, n).triu().bool(), -torch.inf)[1:].softmax(-1)
    torch.testing.assert_close(head.parents(state, graph).exp(), plain)
    once, twice, thrice = (
        head.relation(state._replace(nodes=k * h), graph.candidates) for k in (1, 2, 3)
    )
    torch.testing.assert_close(thrice - twice, twice - once)  # it is linear


def test_several_parents_are_learnt_only_where_gold_has_them(encoder):
    said = ["ann", "bo", "cy", "ann"], ["anyone ?", "no", "no", "ok"]
    answers = [(0, 1, "QAP"), (0, 2, "QAP"), (2, 3, "Ack")]
    for links in (answers, [*answers, (1, 3, "Ack")]):
        model = Model.from_encoder(encoder, ModelSettings(width=32), ["Ack", "QAP"], 0)
        windows = model.windower([gold := Dialogue(*said, links)])
        loop = LoopSettings(epochs=60, encoder_rate=1e-3, head_rate=1e-2, evaluations=1)
        scores = Trainer(model.network, {"discourse": windows}, loop, 0).run(windows, silent)
        (parsed,) = Parser(model).annotate([gold])
        assert (sorted(parsed.links), scores["link_rel_f1"]) == (sorted(links), 100)
        assert len(links) == 3 or parsed.probabilities[2] <= parsed.probabilities[3]


def test_a_model_of_the_first_format_parses_as_it_did(encoder, tmp_path):
    first = {"joint_labels": False, "pooling": "separator", "several_parents": False}
    model = Model.from_encoder(encoder, ModelSettings(width=32, **first), ["a", "b"], 0)
    model.save(tmp_path)
    saved = json.loads((tmp_path / "parser.json").read_text())
    for key in (*first, "head", "pretrained"):
        del saved["settings"][key]
    del saved["vocabulary"]
    (tmp_path / "parser.json").write_text(json.dumps(saved | {"format": "rltst-model/1"}))
    parsers = Parser.load(tmp_path, "cpu"), Parser(model)
    old, new = (list(p.annotate(sample("dev"))) for p in parsers)
    assert old == new


def test_without_pretraining_the_weights_are_new(encoder):
    words = (
        Model.from_encoder(encoder, ModelSettings(pretrained=own), ["a"], 1).network.encoder.words
        for own in (True, False)
    )
    assert not torch.equal(*words)


def test_edges(model):
    chat = Dialogue(["Ann", "Ann", "bo", "Ann"], ["ok", "ok", "ann, ok", "ok"], [])
    graph = Batch.of(model.windower([chat]), CPU).graph
    kinds = graph.edge_kinds[graph.edges[0]].tolist()
    assert kinds[2][1] == [1, 1, 13, 0]  # one speaker, one turn, one back
    assert kinds[4][1] == [1, 0, 15, 0]  # one speaker, another turn
    assert kinds[3][1] == [0, 0, 14, 1]  # bo names Ann
    assert kinds[3][0] == [2, 0, 25, 0]  # the root


@given(st.lists(dialogues(), min_size=2, max_size=4))
def test_scores_do_not_depend_on_batch_mates(model, batch):
    alone = parents(model.network, model.windower(batch[:1]))
    together = parents(model.network, model.windower(batch))[: len(alone), : alone.shape[1]]
    torch.testing.assert_close(together.exp(), alone.exp(), atol=1e-4, rtol=0)


@given(dialogues(90))
def test_windows_own_each_unit_once_and_fit_the_encoder(model, dialogue):
    windows = model.windower([dialogue])
    assert Batch.of(windows, CPU).graph.unit.tolist() == list(range(len(dialogue.texts)))
    for number, window in enumerate(windows.to_pylist()):
        assert len(window["tokens"]) <= 98
        assert bool(window["context"]) == bool(number)
        assert window["tokens"].count(model.windower.sep_id) == len(window["marks"])


@given(st.lists(dialogues(), min_size=1, max_size=3))
def test_tensor_counts_equal_the_scorers(trained, gold):
    model = Model.load(trained)
    model.network.head.several.out.bias.data += 7  # so that some units get several parents
    parsed = list(Parser(model).annotate(gold))
    expected = sum(map(metrics.count, gold, parsed), metrics.Counts())
    assert model.network.count(model.windower(gold)) == expected


def test_a_unit_without_an_addressee_adds_no_loss(model):
    chat = Dialogue(["a", "b", "c"], ["ok"] * 3, [(0, 2, "Comment")])
    windows = model.windower([chat], auxiliary=True)
    assert windows["links"].to_pylist() == [[1, 3, -1]]
    expected = -parents(model.network, windows)[2, 1]
    model.network.head.addressee.load_state_dict(model.network.head.link.state_dict())
    torch.testing.assert_close(model.network(Batch.of(windows, CPU), "addressee"), expected)


def test_auxiliary_links_do_not_train_the_relations(trained):
    model = Model.load(trained)
    batch = Batch.of(model.windower(sample("dev")[:3], auxiliary=True), CPU)
    model.network(batch, "addressee").backward()
    assert all(weight.grad is None for weight in model.network.head.relation.parameters())


def test_a_step_never_reads_a_value_back(trained):
    """Meta tensors have no values, so anything that would wait for a GPU fails on them."""
    model = Model.load(trained, meta := torch.device("meta"))
    model.network(Batch.of(model.windower(sample("dev")), meta), "discourse").backward()
    assert model.network.encoder.positions.grad is not None


def test_dropout_keeps_the_mean_and_drops_its_share():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(1001, 999), 0.1)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert dropped.mean().item() == pytest.approx(1, abs=0.002)


@given(st.lists(st.integers(1, 50)), st.integers(1, 100))
def test_batches_keep_to_the_budget(lengths, budget):
    lengths = np.array(lengths, int)
    runs = by_budget(lengths, np.arange(len(lengths)), budget)
    assert [row for run in runs for row in run] == list(range(len(lengths)))
    assert all(len(run) == 1 or lengths[run].sum() <= budget for run in runs)


def test_parser(trained):
    parser = Parser.load(trained)
    (link,) = parser.parse([("ann", "anyone got wheat?"), ("bo", "no, sorry")])
    assert link[:2] == (0, 1) and link.label in parser.labels
    assert parser.parse([]) == parser.parse([("ann", "hi")]) == []
    long = parser.parse([("ab"[n % 2], "is it ok ?") for n in range(500)])
    assert [link.child for link in long] == list(range(1, 500))
    with pytest.raises(TypeError, match="unit 0"):
        parser.parse(["hi", "ho"])


def test_a_model_that_cannot_be_loaded_says_why(trained, tmp_path):
    with pytest.raises(UserError, match=f"try {trained}"):
        Parser.load(trained.parent)
    copy = shutil.copytree(trained, tmp_path / "copy")
    saved = json.loads((copy / "parser.json").read_text())
    (copy / "parser.json").write_text(json.dumps(saved | {"format": "rltst-model/9"}))
    with pytest.raises(UserError, match="rltst-model/9"):
        Parser.load(copy)
    (copy / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(UserError, match="damaged"):
        Parser.load(copy)


def test_a_strangers_model_runs_none_of_their_code(make_encoder, tmp_path):
    Model.from_encoder(make_encoder("mpnet"), ModelSettings(width=32), ["a"], 0).save(tmp_path)
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    saved = json.loads((tmp_path / "parser.json").read_text())
    saved["encoder"] |= {
        "auto_map": {"AutoModel": "theirs.Model"},
        "_name_or_path": str(tmp_path),
        "attn_implementation": "their_kernel",
        "_attn_implementation": "their_kernel",
    }
    (tmp_path / "parser.json").write_text(json.dumps(saved))
    assert Model.load(tmp_path).network.encoder.stock.config._attn_implementation != "their_kernel"
    assert not (tmp_path / "ran").exists()


def test_new_labels_leave_the_known_ones_as_they_were(trained):
    model = Model.load(trained)
    known, before = model.windower.labels, model.network.head.relation.out
    model.add_labels([known[0].upper(), "Sigh"])
    assert model.windower.labels == [*known, "Sigh"]
    hidden = torch.randn(3, 32)
    after = model.network.head.relation.out(hidden)
    torch.testing.assert_close(after[:, :-1], before(hidden))
    torch.testing.assert_close(after[:, -1], before(hidden).mean(1))
