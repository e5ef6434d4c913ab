"""Remembers the recipes of recent calls."""

from collections.abc import Hashable

from .recipe import Recipe

# A recipe takes a few KiB per move, and up to about 100 KiB with its tables.
_MAX_MOVES = 512


class RecipeCache:
    """Two generations: a full young one replaces the old, and a hit in the old moves back.

    That keeps what is in use with no lock and no bookkeeping on a hit. A race costs a rebuild.
    """

    def __init__(self) -> None:
        self._young: dict[Hashable, Recipe] = {}
        self._old: dict[Hashable, Recipe] = {}
        self._moves = 0

    def get(self, key: Hashable) -> Recipe | None:
        recipe = self._young.get(key)
        if recipe is None and (recipe := self._old.get(key)):
            self.put(key, recipe)
        return recipe

    def put(self, key: Hashable, recipe: Recipe) -> Recipe:
        if self._moves >= _MAX_MOVES:
            self._old, self._young, self._moves = self._young, {}, 0
        self._moves += len(recipe.moves) + 1
        self._young[key] = recipe
        return recipe


RECIPES = RecipeCache()
