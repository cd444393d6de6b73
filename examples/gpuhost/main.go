// Gpuhost runs a command with one of a host's two GPUs, and one of a licence's two seats,
// which all hosts share. It takes both or neither, so no GPU stays idle while its job waits for a seat.
//
//	gpuhost python train.py
//	latchkey set gpus:$(hostname) --resources 1 --wait 1h  # drains GPU 0
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/exec"

	"github.com/latchkey/latchkey"
)

func main() {
	redisURL := flag.String("redis", "redis://localhost:6379", "the Redis server's `URL`")
	if flag.Parse(); flag.NArg() == 0 {
		log.Fatal("usage: gpuhost [-redis URL] COMMAND [ARGUMENT...]")
	}
	if err := runCommand(context.Background(), *redisURL, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func runCommand(ctx context.Context, redisURL string, args []string) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	client, err := latchkey.Open(ctx, redisURL)
	if err != nil {
		return err
	}
	defer client.Close()

	return runOnGPU(ctx, client, host, func(ctx context.Context, gpu string) error {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		command.Env = append(command.Environ(), "CUDA_VISIBLE_DEVICES="+gpu)
		command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
		return command.Run()
	})
}

func runOnGPU(ctx context.Context, client *latchkey.Client, host string, job func(ctx context.Context, gpu string) error) error {
	gpus := client.LeaseSemaphore("gpus:"+host, latchkey.WithInitialResources("0", "1"))
	seats := client.LeaseSemaphore("licence", latchkey.WithInitialPermits(2))
	held, err := client.AcquireAll(ctx, gpus.Request(1), seats.Request(1))
	if err != nil {
		return err
	}
	return held.Do(ctx, func(ctx context.Context) error { return job(ctx, held.Leases()[0].Resources()[0]) })
}
