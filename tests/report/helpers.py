import base64
import io
import json
import re
from pathlib import Path

from PIL import Image

MARKUP = "<img src=x onerror=alert(1)>.jpg"
LABEL = "</script><b id=label>&amp;"


def page(root):
    return Path(root, "report.html").read_text(encoding="utf-8")


def words(root):
    """The page's text, without what its script adds."""
    body = page(root).split("<body>")[1].split("<script")[0]
    return " ".join(re.sub(r"<[^>]*>", " ", body).split())


def data(root):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page(root), re.DOTALL)[1])


def contents(root):
    return json.loads(Path(root, "work", "report", "contents.json").read_text())


def shown(root, image):
    """The thumbnail of an entry of `data` or `contents`."""
    return Image.open(io.BytesIO(base64.b64decode(data(root)["pictures"][image["picture"]]))).convert("RGB")
