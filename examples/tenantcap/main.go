// Tenantcap is a gateway to an upstream API. However many replicas of it run, they make at
// most 20 calls at a time, and 5 for one tenant. Interactive requests go first, and a tenant
// with 10 requests waiting gets 429.
//
//	tenantcap -listen localhost:8081 -upstream http://localhost:9000
//	curl -H 'X-Tenant: acme' -H 'X-Priority: interactive' localhost:8081
//	latchkey set upstream --tenant-limit 8 --tenant acme  # applies in all replicas
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/latchkey/latchkey"
)

func main() {
	listen := flag.String("listen", "localhost:8081", "the `address` to serve on")
	upstream := flag.String("upstream", "http://localhost:9000", "the upstream API's `URL`")
	redisURL := flag.String("redis", "redis://localhost:6379", "the Redis server's `URL`")
	flag.Parse()
	log.Fatal(serve(*listen, *upstream, *redisURL))
}

func serve(listen, upstream, redisURL string) error {
	target, err := url.Parse(upstream)
	if err != nil {
		return err
	}
	client, err := latchkey.Open(context.Background(), redisURL)
	if err != nil {
		return err
	}
	defer client.Close()

	server := http.Server{
		Addr:              listen,
		Handler:           newLimiter(client, httputil.NewSingleHostReverseProxy(target)),
		ReadHeaderTimeout: 10 * time.Second,
	}
	return server.ListenAndServe()
}
