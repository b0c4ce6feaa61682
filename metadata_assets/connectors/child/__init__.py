"""The program that runs in a connector's environment, where our own package is not installed.

It imports only acryl-datahub, what that requires and the standard library of Python 3.10. Nothing
in our process imports it.

The parent's first message names the task, and holds the recipe. Then:

    task        the child sends                      the parent answers
    source      record, many times
                ready                                commit, once the records are stored
                state, if the parent keeps it
                done, with the source's report
    transform                                        batch, many times
                batch, in answer to each
                                                     end
                batch, many times, and then done
    check       finding, many times, and then done

A record is `[urn, aspect, value, system metadata, change type, headers]`, with its JSON as text.
A source sends each with the reason that it cannot be delivered, or with null.
The child sends `secrets`, a list of values to mask, before any output that may hold one.
The child may send `error` at any time, and the parent then kills it.
"""
