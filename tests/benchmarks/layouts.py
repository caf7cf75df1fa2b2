"""Each benchmark's files as its authors and the Hub lay them out, around rows that a test gives or invents."""

import io
import json
import zipfile
from functools import partial

import pyarrow.parquet
from datasets import Dataset, Features, Image, List, Value

from harness.data import Selection, find_task, load_task
from tests.clips import write_clip
from tests.pictures import sign

WORDS = ("HARBOR", "VIOLET", "MEADOW")
TEXT, WHOLE = Value("string"), Value("int32")
OCRBENCH_FEATURES = Features(
    dict.fromkeys(("dataset_name", "question", "type", "eval"), TEXT)
    | {"id": WHOLE, "answers": List(TEXT), "image": Image()}
    | {"bbox": List(WHOLE), "bbox_list": List(List(WHOLE)), "content": List(TEXT)}
)


def load(task, folder=None, **selection):
    return load_task(find_task(task), Selection(data_dir=folder, **selection))


def picture(text, format="PNG"):
    file = io.BytesIO()
    sign(text).save(file, format)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content, ensure_ascii=False).encode())
    return path


def without(rows, *columns):
    return [{key: value for key, value in row.items() if key not in columns} for row in rows]


def write_shards(folder, split, rows, features=None):
    """Two Parquet files. A row's `image` is its bytes."""
    rows = [row | {"image": {"bytes": row["image"], "path": ""}} for row in rows]
    features = features and Features({name: features[name] for name in rows[0]})
    table = Dataset.from_list(rows, features).cast_column("image", Image()).data.table
    folder.mkdir(parents=True, exist_ok=True)
    half = (len(rows) + 1) // 2
    for index, part in enumerate((table[:half], table[half:])):
        pyarrow.parquet.write_table(part, folder / f"{split}-{index:05}-of-00002.parquet")


def ocrbench_rows():
    """As in the authors' JSON, with each image's bytes."""
    rows = [
        {"type": "text recognition en", "question": " Which word is this?\n", "answers": [WORDS[0]]},
        {"type": "text grounding en", "question": "Give the word's box.", "answers": [100, 100, 900, 900]},
        {
            "type": "text spotting en",
            "question": "List each word with its box.",
            "bbox": [[90, 300, 910, 310, 910, 700, 90, 690], [0, 0, 9, 0, 9, 9, 0, 9]],
            "content": [WORDS[2], "###"],
        },
        {"type": "VQA with position en", "question": "What, and where?", "answers": ["Oat"], "bbox": [5, 5, 50, 60]},
        {"type": "chart parsing en", "question": "Write the chart as a dict.", "answers": [{"果": {"Fig": "3"}}]},
        {"type": "key information extraction en", "question": "Fill in 'lot'.", "answers": ["{'lot': ['K7', 'K 7']}"]},
        {"type": "text counting en", "question": "How many words?", "answers": [1], "eval": "regression"},
        {"type": "science QA en", "question": "Which is a metal?", "answers": "C", "eval": "multiple choice"},
        {"type": "reasoning VQA cn", "question": "哪个门开着？", "answers": ["北门"]},
        {"type": "text translation cn", "question": "请翻译。", "answers": [""]},
    ]
    texts = (*WORDS, *map(str, range(len(rows))))
    return [
        {"id": n, "dataset_name": "made up", "image_path": f"{row['type'][-2:].upper()}_part/set/{n}.jpg"}
        | row
        | {"image": picture(texts[n], "JPEG")}
        for n, row in enumerate(rows)
    ]


def ocrbench_drive(folder, rows, drop=None):
    for row in rows:
        write(folder / "OCRBench_v2" / row["image_path"], row["image"])
    write(folder / "OCRBench_v2" / "OCRBench_v2.json", without(rows, "image", drop))
    return folder


def ocrbench_hub(folder, rows, drop=None):
    def converted(row):
        answers = (a if isinstance(a, str) else json.dumps(a, ensure_ascii=False) for a in row.get("answers", []))
        boxes = {"bbox": None, "bbox_list": row["bbox"]} if row["type"] == "text spotting en" else {}
        return (
            {"eval": "None", "bbox": None, "bbox_list": None, "content": None} | row | boxes | {"answers": [*answers]}
        )

    write_shards(folder / "data", "test", without(map(converted, rows), "image_path", drop), OCRBENCH_FEATURES)
    return folder


def seed_rows():
    options = ("Harbor", "Violet", "Meadow", "logo.png")
    return [
        {"question_id": str(n), "data_id": f"text_rich/{n + 1}.png", "question": "Which word is shown?"}
        | {f"choice_{letter}": text for letter, text in zip("ABCD", options, strict=True)}
        | {"answer": "ABC"[n], "question_image_type": kind, "question_image_subtype": "sign", "image": picture(word)}
        for n, (word, kind) in enumerate(zip(WORDS, ("chart", "map", "web"), strict=True))
    ]


def seed_hub(folder, rows, drop=None):
    write_shards(folder / "data", "test", without(rows, drop))
    return folder


def seed_official(folder, rows, drop=None, zipped=False):
    write(folder / "SEED-Bench-2-plus-text-rich.json", without(rows, "image", drop))
    if zipped:
        with zipfile.ZipFile(folder / "text_rich.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for row in rows:
                archive.writestr(row["data_id"], row["image"])
    else:
        for row in rows:
            write(folder / row["data_id"], row["image"])
    return folder


def document_rows():
    """Two pages, the first with two questions."""
    asked = ((0, "Which word is shown?"), (0, "What is the heading?"), (1, "Which word is shown?"))
    return [
        {"questionId": 70 + n, "question": question, "answers": [WORDS[page], f"the {WORDS[page].lower()}"]}
        | {"page": f"abcd0001_{page}", "image": picture(WORDS[page]), "data_split": "val"}
        for n, (page, question) in enumerate(asked)
    ]


def _named_pages(rows, config):
    for row in rows:
        document, number = row["page"].split("_")
        scanned = {"docId": 1, "ucsf_document_id": document, "ucsf_document_page_no": number}
        yield row | (scanned if config == "DocVQA" else {"image_url": f"https://example.org/{row['page']}.jpeg"})


def docvqa_hub(folder, rows, drop=None):
    """Both configs, each with its unanswered test split."""
    for config, extra in (("DocVQA", {"question_types": ["form"]}), ("InfographicVQA", {"ocr": "['{}']"})):
        named = [row | extra | {"questionId": str(row["questionId"])} for row in _named_pages(rows, config)]
        write_shards(folder / config, "validation", without(named, "page", drop))
        write_shards(folder / config, "test", without([row | {"answers": None} for row in named], "page"))
    return folder


def spdocvqa_rrc(folder, rows, drop=None, names=("spdocvqa_qas/val_v1.0_withQT.json", "spdocvqa_images")):
    for row in rows:
        write(folder / names[1] / f"{row['page']}.png", row["image"])
    data = [row | {"image": f"documents/{row['page']}.png"} for row in _named_pages(rows, "DocVQA")]
    write(folder / names[0], {"dataset_split": "val", "data": without(data, "page", drop)})
    return folder


def infovqa_rrc(folder, rows, drop=None):
    for row in rows:
        write(folder / "infographicsvqa_images" / f"{row['page']}.jpeg", row["image"])
    data = [row | {"image_local_name": f"{row['page']}.jpeg"} for row in _named_pages(rows, "InfographicVQA")]
    content = {"dataset_split": "val", "data": without(data, "page", "image", drop)}
    write(folder / "infographicsvqa_qas" / "infographicsVQA_val_v1.0_withQT.json", content)
    return folder


def ego_rows(videos=1):
    asked = ((1.0, "description", 0.1), (8.1, "location", 0.5), (8.2, "location", 1.5))
    return [
        {"video_id": video, "question_id": number, "question": "which word is shown?", "question_type": kind}
        | {"correct_answer": WORDS[int(time)].lower(), "timestamp": time}
        for video in range(1, videos + 1)
        for number, kind, time in asked
    ]


def ego_total(rows):
    return [{"split": "outdoor", "data": rows}]


def ego_videos(folder, rows):
    """One word a second."""
    (folder / "EgoTextVQA-Outdoor").mkdir(parents=True)
    for video in {row["video_id"] for row in rows}:
        write_clip(folder / "EgoTextVQA-Outdoor" / f"{video}.mp4", [sign(text) for text in (*WORDS, str(video))])
    return folder


def ego_official(folder, rows, drop=None):
    write(folder / "data" / "egotextvqa_indoor" / "total.json", ego_total([{"video_id": "kitchen"}]))
    write(folder / "data" / "egotextvqa_outdoor" / "total.json", ego_total(without(rows, drop)))
    return ego_videos(folder, rows)


def ego_hub(folder, rows, drop=None):
    typed = [row | {"video_id": str(row["video_id"]), "question_id": f"{row['question_id']:g}"} for row in rows]
    lines = "".join(json.dumps(row) + "\n" for row in without(typed, drop))
    write(folder / "egotextvqa_outdoor_annotation.jsonl", lines.encode())
    return ego_videos(folder, rows)


def sroie_rows():
    return [
        {"key": word, "image": picture(word), "image_size": {"width": 320, "height": 160}}
        | {"entities": {"company": word, "date": "", "address": "", "total": ""}}
        | {"words": [word], "bboxes": [[10, 40, 310, 120]]}
        for word in WORDS[:2]
    ]


def sroie_hub(folder, rows, drop=None):
    write_shards(folder / "data", "train", without(rows, drop))
    return folder


SEED_LAYOUTS = (seed_hub, seed_official, partial(seed_official, zipped=True))
FIRST_RRC_RELEASE = partial(spdocvqa_rrc, names=("val/val_v1.0.json", "val/documents"))
LAYOUTS = {
    "ocrbench_v2": (ocrbench_rows, (ocrbench_hub, ocrbench_drive)),
    "seedbench_2_plus": (seed_rows, SEED_LAYOUTS),
    "seedbench_2_plus_mc": (seed_rows, SEED_LAYOUTS),
    "egotextvqa": (ego_rows, (ego_hub, ego_official)),
    "spdocvqa": (document_rows, (docvqa_hub, spdocvqa_rrc, FIRST_RRC_RELEASE)),
    "infovqa": (document_rows, (docvqa_hub, infovqa_rrc)),
    "sroie": (sroie_rows, (sroie_hub,)),
}
"""By task: its invented rows, and the functions that write them, the Hub's layout first."""


def invented(task, folder, layout=0):
    rows, layouts = LAYOUTS[task]
    return layouts[layout](folder, rows())


def real_document_rows(shared_data):
    folder = shared_data / "docvqa"
    return [
        {"questionId": row["question_id"], "question": row["question"], "answers": row["answer"]}
        | {"page": row["image"].removesuffix(".png"), "image": (folder / "images" / row["image"]).read_bytes()}
        for row in map(json.loads, (folder / "questions.jsonl").read_text().splitlines())
    ]
