"""A text classifier under Hugging Face's Trainer. It needs `pip install transformers accelerate`.

    python examples/hugging_face_text.py messages.csv --model distilbert/distilbert-base-uncased

The file has the columns text and label, with 1 for a positive and 0 for a negative. The model is a name on the hub,
which is then downloaded, or a folder.
"""

import argparse
import math
from typing import Any

import pandas as pd
from sklearn.model_selection import train_test_split
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

from lightning_tpauc.functional import two_way_partial_auc
from lightning_tpauc.losses import make_objective

REGION = {"min_tpr": 0.7, "max_fpr": 0.3}


class BandTrainer(Trainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, **_: Any) -> Any:
        outputs = model(**{name: value for name, value in inputs.items() if name != "labels"})
        loss = self.model.objective(outputs.logits[:, 1] - outputs.logits[:, 0], inputs["labels"])
        return (loss, outputs) if return_outputs else loss


def tpauc(evaluation: Any) -> dict[str, float]:
    logits = evaluation.predictions
    return {"tpauc": two_way_partial_auc(logits[:, 1] - logits[:, 0], evaluation.label_ids, **REGION).item()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--model", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning_rate", type=float, default=5e-5)
    parser.add_argument("--out", default="text-run")
    args = parser.parse_args()
    set_seed(0)

    frame, tokenizer = pd.read_csv(args.file), AutoTokenizer.from_pretrained(args.model)
    rows = [{**tokenizer(row.text, truncation=True), "label": int(row.label)} for row in frame.itertuples()]
    train, val = train_test_split(rows, stratify=frame.label, random_state=0)
    options = TrainingArguments(
        args.out,
        num_train_epochs=args.epochs,
        learning_rate=args.learning_rate,
        per_device_train_batch_size=32,
        report_to=[],
    )
    batches = args.epochs * math.ceil(len(train) / (options.train_batch_size * options.world_size))

    model = AutoModelForSequenceClassification.from_pretrained(args.model, num_labels=2)
    # As a part of the model, the objective follows its device and its mode, and checkpoints keep the warm-up's count.
    model.objective = make_objective("band", **REGION, warmup_steps=batches // 5)
    trainer = BandTrainer(
        model, options, train_dataset=train, eval_dataset=val, processing_class=tokenizer, compute_metrics=tpauc
    )
    trainer.model_accepts_loss_kwargs = False  # the loss is a mean already, so accumulated steps are to be averaged
    trainer.train()
    print(f"val_tpauc: {trainer.evaluate()['eval_tpauc']:.3f}")


if __name__ == "__main__":
    main()
