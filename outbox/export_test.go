package outbox

import "go.etcd.io/bbolt"

// DB lets a test count transactions.
func DB(o *Outbox) *bbolt.DB { return o.file.db }
