"""Two threads that compute under one interpreter lock, and then a call of native code."""

import hashlib
import threading


def tally_größe(count: int) -> int:
    total = 0
    for number in range(count):
        total += number % 7
    return total


def work() -> None:
    sum(tally_größe(100_000) for _ in range(150))


def digest() -> None:
    hashlib.pbkdf2_hmac("sha256", b"word", b"salt", 1_000_000)


helper = threading.Thread(target=work)
helper.start()
work()
helper.join()
digest()
