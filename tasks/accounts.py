"""Make the users that build and serve, and our folders."""

from llamastead.operations import accounts, marks
from llamastead.run import planned

if planned():
    accounts.create(name="Make users and folders")
    marks.mark(name="Note whose host it is, and its models")
