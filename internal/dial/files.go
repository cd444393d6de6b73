package dial

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A fileOption is a query option whose value is a path.
type fileOption struct {
	path        string // empty if the option is absent
	description string // for errors
}

func (q query) removeFileOption(name string) fileOption {
	f := fileOption{path: q.removeOption(name), description: name}
	if q.isQuotable(name) {
		f.description += " " + f.path
	}
	// The process may change its directory before the file is read again.
	if absolute, err := filepath.Abs(f.path); err == nil && f.path != "" {
		f.path = absolute
	}
	return f
}

// read returns the file's text, decoded as its byte order mark says, if it has one.
func (f fileOption) read() ([]byte, error) {
	text, err := os.ReadFile(f.path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%s: %w", f.description, pathErr.Err)
	}
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	return text, err
}

// reread is read for a file that each connection reads, which a pipe can't be.
func (f fileOption) reread() ([]byte, error) {
	if info, err := os.Stat(f.path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s must be a regular file, since it is read for each connection", f.description)
	}
	return f.read()
}

// credentialFiles are the options that name files. Each is read once when the URL is
// parsed, so that a mistake is an invalid argument. A later failure, as in the middle
// of a rotation, fails only that connection.
type credentialFiles struct{ ca, cert, key, password fileOption }

func (q query) removeCredentialFiles() credentialFiles {
	return credentialFiles{
		ca: q.removeFileOption("ca_file"), cert: q.removeFileOption("cert_file"),
		key: q.removeFileOption("key_file"), password: q.removeFileOption("password_file"),
	}
}

func (f credentialFiles) configureTarget(t Target) error {
	switch {
	case t.Sentinel != nil:
		o := t.Sentinel
		return cmp.Or(f.configureTLS(o.TLSConfig), f.configureLogin(o.Username, o.Password, &o.CredentialsProviderContext))
	case t.Cluster != nil:
		o := t.Cluster
		return cmp.Or(f.configureTLS(o.TLSConfig), f.configureLogin(o.Username, o.Password, &o.CredentialsProviderContext))
	}
	o := t.Single
	return cmp.Or(f.configureTLS(o.TLSConfig), f.configureLogin(o.Username, o.Password, &o.CredentialsProviderContext))
}

// configureTLS takes a nil config for a scheme without TLS.
func (f credentialFiles) configureTLS(config *tls.Config) (err error) {
	for _, option := range []fileOption{f.ca, f.cert, f.key} {
		if option.path != "" && config == nil {
			return fmt.Errorf("%s needs the rediss scheme", option.description)
		}
	}
	if f.ca.path != "" {
		if config.RootCAs, err = f.readRootCAs(); err != nil {
			return err
		}
	}
	switch {
	case f.cert.path != "":
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return f.readCertificate() }
		_, err = f.readCertificate()
	case f.key.path != "":
		err = errors.New("key_file needs cert_file")
	}
	return err
}

func (f credentialFiles) readRootCAs() (*x509.CertPool, error) {
	pem, err := f.ca.read()
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s contains no PEM certificate", f.ca.description)
	}
	return pool, nil
}

// readCertificate takes the key from cert_file if there is no key_file.
func (f credentialFiles) readCertificate() (*tls.Certificate, error) {
	certPEM, err := f.cert.reread()
	keyPEM, description := certPEM, f.cert.description+", with no key_file,"
	if err == nil && f.key.path != "" {
		keyPEM, err = f.key.reread()
		description = f.cert.description + " and " + f.key.description
	}
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s must contain a PEM certificate and its unencrypted key: %w", description, err)
	}
	return &certificate, nil
}

type credentialsProvider = func(context.Context) (username, password string, err error)

func (f credentialFiles) configureLogin(username, urlPassword string, provider *credentialsProvider) error {
	switch {
	case f.password.path == "":
		return nil
	case urlPassword != "":
		return errors.New("it has both a password and password_file; remove one")
	}
	*provider = func(context.Context) (string, string, error) {
		password, err := f.readPassword()
		return username, password, err
	}
	_, err := f.readPassword()
	return err
}

func (f credentialFiles) readPassword() (string, error) {
	text, err := f.password.reread()
	password := bytes.TrimRight(text, "\r\n")
	switch {
	case err != nil:
		return "", err
	case len(password) == 0: // go-redis would skip the login, and act as the default user
		return "", fmt.Errorf("%s is empty", f.password.description)
	case bytes.ContainsAny(password, "\r\n"):
		return "", fmt.Errorf("%s has several lines, and must have only the password", f.password.description)
	}
	return string(password), nil
}
