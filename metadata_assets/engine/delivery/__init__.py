"""Takes one stream's records to the target, until each is stored or is a dead letter.

    Channel  ->  ServerQueue  ->  Outbox  ->  Lanes  ->  Sender  ->  OpenTarget
                 (servers only)      |                      |
                                     +------- Ledger -------+

- `Channel` is what a step holds. It sends batches, and sends earlier records again.
- `Guard` enters each key in the inventory, and holds the removals that are past a limit.
- `ServerQueue` keeps the order where a server only queues, and has `Confirmer` read records back.
- `Outbox` saves a source's position once every record before it is settled.
- `Lanes` are threads with bounded queues. One entity always takes the same lane.
- `Sender` splits a refused batch until it finds the bad record, or sees that the server is down.
- `OpenTarget` merges people's edits, keeps the values that are about to change, and writes.
- `Sample` reads back one record of each synchronous write, and `LateWrites` watches those that got
  no answer.
- `Ledger` collects dead letters and queued records. They are saved with the position, in one
  transaction, so a checkpoint never covers a record that is forgotten.

The other modules are what a step does with a channel. `copy.py` is the place to start.
"""
