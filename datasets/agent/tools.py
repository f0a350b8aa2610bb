def shipping_cost(kilograms: float, country: str) -> dict[str, float]:
    rate = 2 if country.lower() in ("france", "fr") else 5
    return {"euros": 4 + rate * kilograms}
