package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"
	"time"
)

type claims struct {
	Sub      string
	Exp      int64
	Channels []string
}

var errToken = errors.New("invalid token")

// verify returns the claims of an unexpired HS256 JWT.
func verify(token, secret string) (claims, error) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return claims{}, errToken
	}
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(parts[0] + "." + parts[1]))
	signature, err := base64.RawURLEncoding.DecodeString(parts[2])
	var header struct{ Alg string }
	var user claims
	if err != nil || !hmac.Equal(signature, mac.Sum(nil)) ||
		!decode(parts[0], &header) || header.Alg != "HS256" ||
		!decode(parts[1], &user) || user.Exp <= time.Now().Unix() {
		return claims{}, errToken
	}
	return user, nil
}

func decode(part string, into any) bool {
	text, err := base64.RawURLEncoding.DecodeString(part)
	return err == nil && json.Unmarshal(text, into) == nil
}
