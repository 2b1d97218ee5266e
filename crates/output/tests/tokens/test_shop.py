"""A small suite with one failure, for pytest to report on."""

from decimal import Decimal

import pytest


def total(prices: list[int], coupon: int = 0, tax: Decimal = Decimal("0.2")) -> Decimal:
    if any(price < 0 for price in prices):
        raise ValueError("a price is negative")
    return sum(prices) * (1 + tax) - coupon


@pytest.mark.parametrize("count", range(20))
def test_tax_is_added(count):
    assert total([10] * count) == 12 * count


@pytest.mark.parametrize("price", range(-10, 0))
def test_negative_prices_are_refused(price):
    with pytest.raises(ValueError):
        total([price])


def test_discount_is_taken_before_tax():
    prices = [40, 60]
    assert total(prices, coupon=10) == 108, "a coupon must lower the tax"


@pytest.mark.parametrize("price", range(19))
def test_no_tax_leaves_the_price(price):
    assert total([price], tax=Decimal(0)) == price
