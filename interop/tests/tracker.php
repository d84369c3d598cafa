<?php

// What a PHP sender makes of each line of JSON on standard input: its signature and its body.

declare(strict_types=1);

while (($text = fgets(STDIN)) !== false) {
    $line = json_decode($text, flags: JSON_THROW_ON_ERROR);
    $sentAt = (new DateTimeImmutable('@' . $line->at))->setTimezone(new DateTimeZone($line->zone));
    $body = json_encode(
        ['id' => $line->id, 'event' => $line->event, 'sent_at' => $sentAt->format(DATE_ATOM), 'data' => $line->data],
        $line->escaped ? 0 : JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE,
    );
    echo 'sha256=', hash_hmac('sha256', $body, $line->secret), ' ', $body, "\n";
}
