# Undoes the switches of "$@".
exclusively
go_back "$@"
