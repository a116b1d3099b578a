"""The width benchmark's real models, with their published weights from Hugging Face."""

from collections.abc import Callable
from typing import Any

from width_cases import Case, First, Input, integers

IMAGE = Input((1, 3, 224, 224))


def pretrained(name: str, kind: str = "AutoModel") -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name)


def resnet50() -> Case:
    return Case(
        First(pretrained("microsoft/resnet-50", "AutoModelForImageClassification")), [IMAGE]
    )


def resnet50_int8() -> Case:
    return resnet50()._replace(quantized=True)


def minilm() -> Case:
    model = pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return Case(First(model), [integers("int64", model.config.vocab_size, 4, 77)])


def vit() -> Case:
    model = pretrained("google/vit-base-patch16-224", "AutoModelForImageClassification")
    return Case(First(model), [IMAGE])


def whisper_encoder() -> Case:
    return Case(First(pretrained("openai/whisper-tiny").encoder), [Input((1, 80, 3000))])


MODELS: dict[str, list[Callable[[], Case]]] = dict(
    cnns=[resnet50], transformers=[minilm, vit, whisper_encoder], quantized=[resnet50_int8]
)
