import shutil

import cloudpickle
import pytest
import torch
from hypothesis import settings
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from cluster.places import place
from cluster.private import environment
from cluster.session import Session
from cluster.settings import ClusterSettings
from tests.helpers import sample, silent
from tst_train.corpora.labels import inventory
from tst_train.model.settings import ModelSettings
from tst_train.model.store import Model
from tst_train.model.windows import save_windows
from tst_train.training.settings import LoopSettings
from tst_train.training.stage import StageJob

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def make_encoder(tmp_path_factory):
    """Saves a tiny random encoder of any kind, with the sample's words, and gives its folder."""

    def make(kind):
        split = pre_tokenizers.BertPreTokenizer()
        texts = [text.lower() for d in sample("train") for text in d.texts]
        words = sorted({word for text in texts for word, _ in split.pre_tokenize_str(text)})
        words = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *words]
        vocabulary = {w: n for n, w in enumerate(words)}
        tokenizer = Tokenizer(models.WordPiece(vocabulary))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), split
        folder = tmp_path_factory.mktemp(kind)
        PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, cls_token="[CLS]", sep_token="[SEP]", mask_token="[MASK]"
        ).save_pretrained(folder)
        config = AutoConfig.for_model(
            kind,
            vocab_size=len(vocabulary),
            hidden_size=32,
            embedding_size=32,
            num_hidden_layers=2,
            num_attention_heads=2,
            intermediate_size=64,
            max_position_embeddings=98,
            pad_token_id=1,
            initializer_range=0.2,
        )
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def encoder(make_encoder):
    return make_encoder("bert")


@pytest.fixture(scope="session")
def start(encoder, tmp_path_factory):
    """A folder with an untrained model/, and the sample's train.arrow, dev.arrow and subset/."""
    folder = tmp_path_factory.mktemp("start")
    model = Model.from_encoder(encoder, ModelSettings(width=32), inventory(sample("train")), 0)
    model.save(folder / "model")
    for split in ("train", "dev"):
        save_windows([model.windower(sample(split))], folder / f"{split}.arrow")
    (folder / "subset").mkdir()
    subset = model.windower(sample("auxiliary"), auxiliary=True)
    save_windows([subset], folder / "subset" / "train.arrow")
    return folder


@pytest.fixture(scope="session")
def trained(start, tmp_path_factory):
    """The model/ folder of a tiny parser trained on the sample."""
    folder = tmp_path_factory.mktemp("trained")
    loop = LoopSettings(epochs=4, batch_tokens=256, encoder_rate=1e-3, head_rate=5e-3)
    StageJob("warm_up", place(start), place(start), None, loop, 0).run(
        place(folder), silent, silent
    )
    return folder / "model"


@pytest.fixture(scope="module")
def session():
    """A private Ray. No test module imports Ray at its top, since this must come first."""
    with Session(ClusterSettings(address="local"), verbose=True) as private:
        private.start()
        yield private


@pytest.fixture(scope="session")
def s3():
    """An S3 server on loopback, with all in the environment that a client would look up."""
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": "a-secret-of-the-tests",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with environment(variables):
        client = fs.S3FileSystem(
            region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True
        )
        client.create_dir("my-bucket")
        yield "s3://my-bucket"
    server.stop()


@pytest.fixture
def browse():
    """Opens a file in headless Chromium, wide and then narrow. It must fit, and be inert."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no Chromium")
    from playwright.sync_api import sync_playwright

    def pages(path):
        for width in (1200, 360):
            page, asked = (
                browser.new_page(viewport={"width": width, "height": 800}, offline=True),
                [],
            )
            page.on("request", lambda request, asked=asked: asked.append(request.url))
            page.goto(path.as_uri())
            assert asked == [path.as_uri()]
            assert page.locator("script, img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            yield page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield pages
        browser.close()


@pytest.fixture(autouse=True)
def offloaded_work_could_travel(monkeypatch):
    """On a joined cluster it is pickled, and Ray can hang over one that holds the session."""
    offload = Session.offload

    def checked(session, work, **options):
        cloudpickle.dumps(work)
        offload(session, work, **options)

    monkeypatch.setattr(Session, "offload", checked)
    monkeypatch.setattr(Session, "__reduce__", lambda _: pytest.fail("a session was pickled"))
