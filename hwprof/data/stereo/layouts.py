"""Finds which files of a folder belong together as a pair."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from hwprof.data import image_file
from hwprof.data.stereo.pairs import NOC, OCC
from hwprof.errors import InputError

_LEFT, _RIGHT, _MASK = "left", "right", "mask"
_SUFFIXES = {*image_file.SUFFIXES, ".pfm", ".npy"}
_DEEPEST, _MOST_FOLDERS = 4, 20_000
_PLAIN = {"left": _LEFT, "right": _RIGHT, "disparity": OCC, "disparities": OCC, "disp": OCC}
_PLAIN_WORD = re.compile(rf"(?<![a-z])({'|'.join(_PLAIN)})(?![a-z])")
# The role of each subfolder: KITTI 2015, KITTI 2012 in colour and in grey, and plain.
_SUBFOLDERS = (
    {"image_2": _LEFT, "image_3": _RIGHT, "disp_occ_0": OCC, "disp_noc_0": NOC},
    {"colored_0": _LEFT, "colored_1": _RIGHT, "disp_occ": OCC, "disp_noc": NOC},
    {"image_0": _LEFT, "image_1": _RIGHT, "disp_occ": OCC, "disp_noc": NOC},
    _PLAIN,
)
# The role of each file in a Middlebury scene, and what its whole numbers are divided by, given its width.
# A scene at a half or a third of its size keeps the numbers of the full size.
_SCENES: tuple[tuple[dict[str, str], Callable[[int], float] | None], ...] = (
    ({"im0": _LEFT, "im1": _RIGHT, "disp0gt": OCC, "disp0": OCC, "mask0nocc": _MASK}, None),
    ({"view1": _LEFT, "view5": _RIGHT, "disp1": OCC}, lambda width: max(round(1330 / width), 1)),
    ({"im2": _LEFT, "im6": _RIGHT, "disp2": OCC}, lambda width: 8 if width < 445 else max(round(1800 / width), 1)),
)
_CURE = (
    "Give a KITTI folder (image_2, image_3, disp_occ_0), Middlebury scenes, "
    "or a folder with left, right and disparity subfolders whose files have the same names."
)
_Roles = dict[str, list[Path]]


@dataclass(frozen=True)
class PairFiles:
    """`mask` is 255 where both cameras see a pixel. `divisor` is the data set's own, by the image's width."""

    name: str
    left: Path
    right: Path
    truths: dict[str, Path]
    mask: Path | None = None
    divisor: Callable[[int], float] | None = None


def find_pairs(root: Path) -> list[PairFiles]:
    """The pairs that have ground truth, by name."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. {_CURE}")
    found, unlabelled = [], False
    for folder in islice(_folders(root), _MOST_FOLDERS):
        for name, roles, divisor in _groups(folder):
            if OCC in roles or NOC in roles:
                found.append((folder, _pair(name, roles, divisor)))
            unlabelled |= _LEFT in roles and _RIGHT in roles
    if not found and unlabelled:
        raise InputError(
            f"{root} has stereo pairs but no ground truth, like KITTI's testing folder. Give a folder that has "
            "disparity files, like KITTI's training folder. `hwprof disparity` needs none."
        )
    if not found:
        raise InputError(f"{root} holds no stereo pairs. {_CURE}")
    counts = Counter(pair.name for _, pair in found)
    pairs = [
        pair if counts[pair.name] == 1 else replace(pair, name=(folder.relative_to(root) / pair.name).as_posix())
        for folder, pair in found
    ]
    return sorted(pairs, key=lambda pair: re.sub(r"\d+", lambda number: number[0].zfill(12), pair.name))


def _folders(root: Path) -> Iterator[Path]:
    """Those that may hold pairs. A folder of one view belongs to its parent."""
    for path, children, _ in os.walk(root, followlinks=True):
        folder = Path(path)
        yield folder
        views = _subfolder_roles(children)
        deeper = len(folder.relative_to(root).parts) < _DEEPEST
        children[:] = sorted(name for name in children if deeper and name.lower() not in views and name[0] not in "._")


def _subfolder_roles(names: Sequence[str]) -> dict[str, str]:
    present = {name.lower() for name in names}
    layouts = sorted(_SUBFOLDERS, key=lambda roles: _lacks_truth(roles, present))
    fitting = (roles for roles in layouts if len({roles[name] for name in present & set(roles)}) > 1)
    return next((roles for roles in fitting if next(iter(roles)) in present or roles is _PLAIN), {})


def _lacks_truth(roles: dict[str, str], names: set[str]) -> bool:
    """Further views can make a folder fit two layouts. Its ground truth tells which it is."""
    return not any(roles.get(name) in (OCC, NOC) for name in names)


def _groups(folder: Path) -> Iterator[tuple[str, _Roles, Callable[[int], float] | None]]:
    files, children = _files(folder), [path for path in folder.glob("*") if path.is_dir()]
    stems = {path.stem.lower() for path in files}
    for roles, divisor in sorted(_SCENES, key=lambda scene: _lacks_truth(scene[0], stems)):
        if stems.issuperset(list(roles)[:2]):
            scene: _Roles = defaultdict(list)
            for path in files:
                if role := roles.get(path.stem.lower()):
                    scene[role].append(path)
            yield folder.resolve().name, scene, divisor
            return
    views = _subfolder_roles([path.name for path in children])
    members = [(views[name], path) for sub in children if (name := sub.name.lower()) in views for path in _files(sub)]
    members += [(_PLAIN[word[0]], path) for path in files if (word := _PLAIN_WORD.search(path.stem.lower()))]
    groups: dict[str, _Roles] = defaultdict(lambda: defaultdict(list))
    for role, path in members:
        groups[_PLAIN_WORD.sub("", path.stem.lower()).strip("_-. ")][role].append(path)
    for name, group in groups.items():
        # A stray picture with "disparity" in its name is no part of a data set.
        if len(group) > 1 or (views and next(iter(group.values()))[0].parent != folder):
            yield name or folder.resolve().name, group, None


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in _SUFFIXES)


def _pair(name: str, roles: _Roles, divisor: Callable[[int], float] | None) -> PairFiles:
    truths = {region: roles[region][0] for region in (OCC, NOC) if region in roles}
    for role in (_LEFT, _RIGHT):
        if role not in roles:
            raise InputError(f"{next(iter(truths.values()))} has no {role} image. Add one of that name, or remove it.")
    for first, *others in roles.values():
        if others:
            raise InputError(f"Both {first} and {others[0]} could belong to frame {name}. Keep one of them.")
    return PairFiles(name, roles[_LEFT][0], roles[_RIGHT][0], truths, roles.get(_MASK, [None])[0], divisor)
