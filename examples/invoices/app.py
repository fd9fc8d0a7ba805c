"""30,000 invoices from a spreadsheet, paid by six robots, and a report on the month's last working day.

    anabranch dev app.py
    for n in 1 2 3 4 5 6; do anabranch worker app.py --name robot-$n --group payers --jobs 1 & done
    anabranch apply finance.yaml
    python app.py 30000 > invoices.csv        # or a workbook of your own
    anabranch queues add invoices invoices.csv --reference Invoice
    anabranch queues show invoices

The reference makes it safe to load the file twice. If a robot dies, its invoices become `error` and are not handed out
again until somebody has checked whether they were paid.
"""

import sys
from decimal import Decimal

from anabranch.sdk import App, Client, Job, TimeoutExceededError

app = App()


@app.flow("pay")
async def pay(job: Job) -> int:
    paid = 0
    async with Client() as client:
        try:
            while True:
                async with client.take("invoices", count=100) as take:
                    disputed = [each for each in take.items if Decimal(each.value["Amount"]) <= 0]
                    await take.finish(disputed, status="error", result="nothing to pay")
                    # The call to the bank goes here, with each invoice's `reference` as its idempotency key.
                    await take.finish()
                    paid += len(take.items) - len(disputed)
        except TimeoutExceededError:
            return paid


@app.flow("report")
async def report(job: Job) -> dict[str, int]:
    async with Client() as client:
        counts = (await client.queue("invoices")).counts
    return {"paid": counts["processed"], "disputed": counts["error"], "open": counts["new"] + counts["in_progress"]}


if __name__ == "__main__":
    print("Invoice;Amount")
    for number in range(int(sys.argv[1])):
        print(f"INV-{number:06};{number % 500}.00")
