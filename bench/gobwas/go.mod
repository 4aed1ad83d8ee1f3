module doorbell/bench/gobwas

go 1.26.0

require (
	github.com/gobwas/ws v1.6.1
	golang.org/x/sys v0.51.0
)

require github.com/gobwas/httphead v0.1.0 // indirect
