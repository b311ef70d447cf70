// Package nssdb writes the database of certificates that NSS reads, and so Chromium.
package nssdb

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// The attributes of a PKCS #11 object, and their values. Those from 0xce000000 up are NSS's own.
const (
	ckaClass, ckaToken, ckaPrivate, ckaLabel, ckaValue = 0x0, 0x1, 0x2, 0x3, 0x11
	ckaCertificateType, ckaIssuer, ckaSerial           = 0x80, 0x81, 0x82
	ckaSubject, ckaID, ckaEmail                        = 0x101, 0x102, 0xce534352
	ckaTrustServer, ckaTrustClient                     = 0xce536358, 0xce536359
	ckaTrustCode, ckaTrustEmail, ckaStepUp             = 0xce53635a, 0xce53635b, 0xce536360
	ckaSHA1, ckaMD5                                    = 0xce5363b4, 0xce5363b5

	ckoCertificate, ckoTrust   = "\x00\x00\x00\x01", "\xce\x53\x43\x53"
	cktTrustedCA, cktUndecided = "\xce\x53\x43\x52", "\xce\x53\x43\x53"
	ckcX509, ckTrue, ckFalse   = "\x00\x00\x00\x00", "\x01", "\x00"
)

// nssColumns are the attributes that NSS asks for. Its database has a column for each.
var nssColumns = []uint32{
	ckaClass, ckaToken, ckaPrivate, ckaLabel, ckaValue, ckaCertificateType, ckaIssuer, ckaSerial, ckaSubject, ckaID, ckaEmail,
	ckaTrustServer, ckaTrustClient, ckaTrustCode, ckaTrustEmail, ckaStepUp, ckaSHA1, ckaMD5,
}

// Encode returns a cert9.db in which each certificate is a CA for servers. An image seldom has NSS's certutil to make one.
func Encode(cas [][]byte) ([]byte, error) {
	schema := "CREATE TABLE nssPublic (id"
	for _, column := range nssColumns {
		schema += fmt.Sprintf(", a%x", column)
	}
	var rows [][]any
	for i, der := range cas {
		ca, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, err
		}
		serial, err := asn1.Marshal(ca.SerialNumber)
		if err != nil {
			return nil, err
		}
		bySHA1, byMD5 := sha1.Sum(der), md5.Sum(der)
		for _, object := range []map[uint32]string{
			{ckaClass: ckoCertificate, ckaCertificateType: ckcX509, ckaValue: string(der), ckaSubject: string(ca.RawSubject), ckaID: string(bySHA1[:])},
			{
				ckaClass: ckoTrust, ckaSHA1: string(bySHA1[:]), ckaMD5: string(byMD5[:]), ckaStepUp: ckFalse,
				ckaTrustServer: cktTrustedCA, ckaTrustClient: cktUndecided, ckaTrustCode: cktUndecided, ckaTrustEmail: cktUndecided,
			},
		} {
			object[ckaToken], object[ckaPrivate], object[ckaLabel] = ckTrue, ckFalse, fmt.Sprint("yurt ", i)
			object[ckaIssuer], object[ckaSerial] = string(ca.RawIssuer), string(serial)
			row := []any{len(rows) + 1}
			for _, column := range nssColumns {
				if value, has := object[column]; has {
					row = append(row, []byte(value))
				} else {
					row = append(row, nil)
				}
			}
			rows = append(rows, row)
		}
	}
	return sqliteFile("nssPublic", schema+")", rows)
}

// sqliteFile returns a database of two pages: the schema, and its one table. See https://sqlite.org/fileformat.html.
func sqliteFile(table, schema string, rows [][]any) ([]byte, error) {
	const headerSize, tablePage = 100, 2
	for size := 4 << 10; size <= 32<<10; size *= 2 {
		second, fits := sqliteLeaf(size, 0, rows)
		if !fits {
			continue
		}
		first, _ := sqliteLeaf(size, headerSize, [][]any{{"table", table, table, tablePage, schema}})
		copy(first, "SQLite format 3\x00")
		binary.BigEndian.PutUint16(first[16:], uint16(size))
		copy(first[18:], []byte{1, 1, 0, 64, 32, 32}) // no write-ahead log, and the fixed fractions
		// A reader that has the file open drops its cache when this counter differs.
		binary.BigEndian.PutUint32(first[24:], crc32.ChecksumIEEE(second))
		first[47], first[59] = 4, 1 // the schema's format, and UTF-8
		return append(first, second...), nil
	}
	return nil, errors.New("the certificates do not fit in one page")
}

// sqliteLeaf returns a table's page whose header begins at start.
func sqliteLeaf(size, start int, rows [][]any) (page []byte, fits bool) {
	const leafOfTable, headerSize = 13, 8
	const spare = 35 // a larger row would need an overflow page
	page, end, pointers := make([]byte, size), size, start+headerSize
	for i, row := range rows {
		record := sqliteRecord(row)
		cell := slices.Concat(sqliteVarint(len(record)), sqliteVarint(i+1), record)
		if end -= len(cell); end < pointers+2*len(rows)+spare {
			return nil, false
		}
		copy(page[end:], cell)
		binary.BigEndian.PutUint16(page[pointers+2*i:], uint16(end))
	}
	page[start] = leafOfTable
	binary.BigEndian.PutUint16(page[start+3:], uint16(len(rows)))
	binary.BigEndian.PutUint16(page[start+5:], uint16(end))
	return page, true
}

// sqliteRecord takes up to 40 values: nil, an int of 16 bits, a string or bytes.
func sqliteRecord(row []any) []byte {
	var types, values []byte
	for _, value := range row {
		kind := 0
		switch value := value.(type) {
		case int:
			kind, values = 2, binary.BigEndian.AppendUint16(values, uint16(value))
		case []byte:
			kind, values = 12+2*len(value), append(values, value...)
		case string:
			kind, values = 13+2*len(value), append(values, value...)
		}
		types = append(types, sqliteVarint(kind)...)
	}
	return slices.Concat(sqliteVarint(1+len(types)), types, values)
}

func sqliteVarint(n int) []byte {
	out := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		out = slices.Insert(out, 0, byte(n)|0x80)
	}
	return out
}
