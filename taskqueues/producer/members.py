"""The results that a chord or a call waits for."""

from celery.result import AsyncResult, ResultSet


def members_of(whole: AsyncResult | ResultSet) -> tuple[list[str], object]:
    """Return the ids of its results, and their positions in lists that are nested as it is."""
    member_ids: list[str] = []

    def positions(result: AsyncResult | ResultSet) -> object:
        if isinstance(result, ResultSet):
            return [positions(member) for member in result.results]
        member_ids.append(result.id)
        return len(member_ids) - 1

    return member_ids, positions(whole)
