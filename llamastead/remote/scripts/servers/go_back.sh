# Undoes the switches of "$@".
# Uses: leases undo
exclusively
go_back "$@"
