"""Sums a table with pandas, and saves a chart of it as chart.png.

The template needs pandas and matplotlib. The default one has those of the host's /usr/bin/python3.
"""

from base64 import b64decode
from pathlib import Path

from stockade import Sandbox

SALES = "region,amount\nnorth,120\nsouth,80\nnorth,45\nwest,150\nsouth,30\n"

with Sandbox() as sandbox:
    sandbox.files.write("sales.csv", SALES)

    # Variables last from call to call.
    sandbox.run_code("import pandas; sales = pandas.read_csv('sales.csv')", check=True)
    sandbox.run_code("totals = sales.groupby('region').amount.sum()", check=True)
    print("best region:", sandbox.run_code("totals.idxmax()", check=True).value)

    chart = sandbox.run_code("totals.plot.bar(title='Sales');", check=True).results[0]
    Path("chart.png").write_bytes(b64decode(chart.formats["image/png"]))
